"""Tries the alternatives in CUDA's tuning table, one name at a time, and rewrites the table."""

import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from hardware import PACK
from hardware.models import LLAMA_8B
from hardware.part import Part, Rate
from hardware.workloads import BATCH, DECODE, DEEP, PREFILL

VARIABLE = "KVERN_CUDA_TUNING"
WORKLOADS = {
    "decode": DECODE.shortened(48),
    "deep": DEEP.shortened(48),
    "batch": BATCH.shortened(24),
    "prefill": PREFILL,
}
LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Setting:
    name: str
    value: int
    workload: str
    alternatives: list[int]


def parse(line: str) -> Setting | None:
    """A line is `name value workload alternative...`, or else a comment."""
    if not line.strip() or line.lstrip().startswith("#"):
        return None
    name, value, workload, *alternatives = line.split()
    if workload not in WORKLOADS:
        raise ValueError(f"the workloads are {', '.join(WORKLOADS)}")
    return Setting(name, int(value), workload, [int(word) for word in alternatives])


def rewrite(line: str, setting: Setting, value: int) -> str:
    """The line with a new value, which changes places with the old one."""
    swap = {value: setting.value, setting.value: value}
    return re.sub(r"(?<=\s)-?\d+(?!\S)", lambda word: str(swap.get(int(word[0]), word[0])), line)


@dataclass
class Sweep:
    part: Part
    model: Path
    # What overrides the table: at first the user's own values, and then each that wins.
    overrides: dict[str, str]
    # Each workload's rate with those overrides.
    best: dict[str, Rate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.add = self.part.section.table("Name", "Workload", "Value", "Tokens a second", "Gain", "Kept")

    def measure(self, setting: Setting, overrides: dict[str, str]) -> Rate | None:
        workload = WORKLOADS[setting.workload]
        workload = workload.tiny() if self.part.setup.small else workload
        joined = ",".join(f"{name}={value}" for name, value in overrides.items())
        what = f"{setting.workload} with {joined or 'the table as it is'}"
        variables = {VARIABLE: joined} if joined else {}
        rates = self.part.bench(what, [self.model, "--device", "cuda", *workload.flags(), "-r", 5], variables)
        return rates[0] if rates else None

    def tune(self, setting: Setting) -> int:
        """Return the best value."""
        name, workload = setting.name, setting.workload
        first = kept = int(self.overrides.get(name, setting.value))
        best = self.best.get(workload) or self.measure(setting, self.overrides)
        if not best:
            return kept
        self.best[workload] = best
        self.add(name, workload, str(first), str(best), "", "")
        for value in (value for value in (setting.value, *setting.alternatives) if value != first):
            trial = self.overrides | {name: str(value)}
            if rate := self.measure(setting, trial):
                gain = rate.mean / best.mean - 1
                self.add(name, workload, str(value), str(rate), f"{gain:+.1%}", "yes" * (gain > LEAST_GAIN))
                if gain > LEAST_GAIN:
                    # The other workloads' rates may have moved too.
                    kept, best, self.overrides, self.best = value, rate, trial, {workload: rate}
        return kept


def run(part: Part) -> None:
    section, file = part.section, PACK / "tuning.txt"
    if "cuda" not in part.setup.devices or not file.exists():
        section.omit("the sweep", "CUDA is not among the devices" if file.exists() else "no table was packed")
        return
    model = part.models([LLAMA_8B]).get(LLAMA_8B)
    if not model or not part.fits("the sweep", model, "cuda", DEEP.cache_bytes()):
        return
    section.say(
        f"Short runs of {model.stem}. A value is kept if it gains over {LEAST_GAIN:.0%} on the best so far."
    )
    sweep = Sweep(part, model, dict(re.findall(r"([^,=\s]+)=(-?\d+)", os.environ.get(VARIABLE, ""))))
    lines = file.read_text(encoding="utf-8").splitlines()
    for index, line in enumerate(lines):
        try:
            setting = parse(line)
        except ValueError as error:
            section.fail(f"Line {index + 1} of the table is malformed: {error}", line)
            continue
        if not setting or not setting.alternatives:
            continue
        if time.monotonic() + 1 > part.deadline:
            section.omit(setting.name, "the time ran out")
        else:
            lines[index] = rewrite(line, setting, sweep.tune(setting))
    section.say("\n".join(["The table, rewritten:\n", "```text", *lines, "```"]))
    if sweep.overrides:
        section.say(f"To try it: `{VARIABLE}={','.join(map('='.join, sweep.overrides.items()))}`")
