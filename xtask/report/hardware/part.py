"""What a part of the report works with: the devices, the models, its section and its share of the time."""

import json
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hardware import GIB, commands, host
from hardware.commands import Argument, Result
from hardware.document import Section
from hardware.models import LARGE, Models

NVIDIA_SCRIPT = Path(__file__).with_name("nvidia.py")


@dataclass(frozen=True)
class Card:
    """The first NVIDIA GPU, which is the one that kvern takes."""

    name: str
    cuda: str
    multiprocessors: int
    free_memory: int


@dataclass(frozen=True)
class Rate:
    """Tokens a second."""

    mean: float
    deviation: float

    def __str__(self) -> str:
        return f"{rounded(self.mean)} ± {rounded(self.deviation)}"


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 1000 else f"{figure:.1f}"


@dataclass
class Setup:
    """What all the parts share."""

    kvern: Path
    models: Models
    scratch: Path
    wanted_devices: list[str] | None
    small: bool

    @cached_property
    def listing(self) -> Result:
        return commands.run([self.kvern, "devices"], 40)

    @cached_property
    def present(self) -> dict[str, str]:
        """Each kind of device that kvern found, with the description of its first, which kvern takes."""
        return dict(re.findall(r"(?m)^(\w+) +(?!missing:)(\S[^;\n]*)", self.listing.stdout))

    @cached_property
    def devices(self) -> list[str]:
        """Those to report on. One that was asked for is tried even if it is missing, to show why."""
        real = [name for name, about in self.present.items() if self.small or ", software" not in about]
        return self.wanted_devices or real or ["cpu"]

    @property
    def gpus(self) -> list[str]:
        return [device for device in self.devices if device != "cpu"]

    @property
    def cores(self) -> int:
        """The physical ones, as kvern counts them."""
        found = re.match(r"(\d+) threads", self.present.get("cpu", ""))
        return int(found[1]) if found else host.processors()

    @cached_property
    def card(self) -> Card | None:
        result = commands.run([sys.executable, NVIDIA_SCRIPT, "card"], 20)
        return None if result.failure else Card(**json.loads(result.stdout))

    def card_of(self, device: str) -> Card | None:
        """The NVIDIA card, if it is what this device runs on."""
        if device == "cpu" or not self.card:
            return None
        return self.card if device == "cuda" or self.card.name in self.present.get(device, "") else None

    def memory(self, device: str) -> int:
        """The free bytes. Only NVIDIA's cards are asked, and the host's figure stands in for others."""
        card = self.card_of(device)
        return card.free_memory if card else host.free_memory()

    def model_name(self, name: str) -> str:
        return f"toy-{name.partition('-')[2]}" if self.small else name


@dataclass
class Part:
    setup: Setup
    section: Section
    deadline: float

    def with_share(self, share: float) -> "Part":
        """The same, with only this much of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) * share)

    def attempt(
        self, command: Sequence[Argument], seconds: float, variables: Mapping[str, str] | None = None
    ) -> Result:
        """Run a command within the part's time. Its warnings go in the report."""
        allowed = min(seconds, self.deadline - time.monotonic())
        result = commands.run(command, allowed, variables)
        for warning in re.findall(r"(?m)^warning: .*", result.stderr):
            self.section.warn(warning)
        return replace(result, cut_short=True) if result.timed_out and allowed < seconds / 2 else result

    def succeeded(self, what: str, result: Result) -> bool:
        """Also put a failure in the report."""
        if result.cut_short:
            self.section.omit(what, "the time ran out")
        elif result.failure:
            self.section.fail(f"{what} {result.failure}", result.tail())
        return not result.failure

    def bench(
        self, what: str, flags: Sequence[Argument], variables: Mapping[str, str] | None = None
    ) -> list[Rate] | None:
        """The rate of each test that the flags give."""
        result = self.attempt([self.setup.kvern, "bench", *flags, "-o", "json"], 60, variables)
        if not self.succeeded(what, result):
            return None
        # One repetition has no deviation.
        return [Rate(row["avg_ts"], row["stddev_ts"] or 0) for row in json.loads(result.stdout)]

    def models(self, names: Iterable[str]) -> dict[str, Path]:
        """The files of those large models that could be made."""
        actual = {name: self.setup.model_name(name) for name in names}
        missing = self.setup.models.make(actual.values(), self.deadline)
        for name, why in missing.items():
            self.section.omit(f"all that needs {name}", why)
        return {name: self.setup.models.path(file) for name, file in actual.items() if file not in missing}

    def make_all_models(self) -> None:
        add = self.section.table("Model with random weights", "GiB")
        for file in dict.fromkeys(self.models(LARGE).values()):
            add(file.name, f"{file.stat().st_size / GIB:.2f}")

    def fits(self, what: str, model: Path, device: str, cache_bytes: int = 0) -> bool:
        """Also say in the report if it does not."""
        needed, free = model.stat().st_size * 8 // 7 + cache_bytes, self.setup.memory(device)
        if needed > free:
            self.section.omit(
                what, f"it needs {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} are free"
            )
        return needed <= free
