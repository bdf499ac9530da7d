"""Whether models give on each GPU what they give on the CPU, at batch sizes that take different kernels.

`kvern perplexity` runs a model and its reference on one device, so each run is judged twice. The divergence
between the quantised file and its widened copy judges the quantised kernels. The copy's perplexity, beside
the CPU's, judges the kernels that both share.
"""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from hardware import GIB, PACK
from hardware.commands import Argument, Result
from hardware.models import LLAMA_1B, LLAMA_8B
from hardware.part import Part

DIVERGENCE_LIMIT, PERPLEXITY_LIMIT = 0.01, 0.01
BATCHES = {"prefill": 512, "batch 16": 16, "batch 1": 1}
CONTEXT, SMALL_CONTEXT = 512, 32
SMALL_SAMPLE = ("qwen3",)
MOST_WORKERS = 12
EXPLANATION = (
    "A cell has the KL divergence between a quantised model and its copy widened to F32, both on that "
    f"device, and then how far the copy's perplexity is from the CPU's. The limits are {DIVERGENCE_LIMIT} "
    f"and {PERPLEXITY_LIMIT:.0%}, and a cell over one is bold. Models of real size are not widened, so "
    "they have only the second figure."
)


@dataclass(frozen=True)
class Subject:
    quantised: Path
    widened: Path | None


@dataclass(frozen=True)
class Score:
    perplexity: float
    divergence: float | None

    @staticmethod
    def read(output: str) -> "Score":
        perplexity, divergence = (re.search(rf"{label} (\S+)", output) for label in ("PPL =", "KLD:"))
        return Score(
            float(perplexity[1]) if perplexity else math.nan, float(divergence[1]) if divergence else None
        )

    def judge(self, cpu: "Score | None") -> tuple[str, bool]:
        """The text of its cell, and whether it is within the limits, which NaN is not."""
        figures, passes = [], math.isfinite(self.perplexity)
        if self.divergence is not None:
            figures.append(f"{self.divergence:.5f}")
            passes &= self.divergence < DIVERGENCE_LIMIT
        if cpu:
            distance = abs(self.perplexity / cpu.perplexity - 1)
            figures.append(f"{distance:.2%}")
            passes &= distance < PERPLEXITY_LIMIT
        return ", ".join(figures) or f"PPL {self.perplexity:.1f}", passes


def widen(part: Part, model: Path) -> Subject | None:
    widened = part.setup.scratch / f"{model.stem}-F32.gguf"
    result = part.attempt([part.setup.kvern, "quantize", "--allow-requantize", model, widened, "F32"], 30)
    return Subject(model, widened) if part.succeeded(f"Widening {model.stem}", result) else None


def score(part: Part, subject: Subject, device: str, batch: int, threads: int) -> Result:
    # It is the first model whose perplexity is printed.
    files: list[Argument] = [subject.quantised]
    if subject.widened:
        files = [subject.widened, "--reference", subject.quantised]
    context = SMALL_CONTEXT if part.setup.small else CONTEXT
    text: list[Argument] = ["-f", PACK / "models/text.txt", "-c", context, "--chunks", 1]
    compute: list[Argument] = ["--device", device, "--ubatch-size", batch, "-t", threads]
    return part.attempt([part.setup.kvern, "perplexity", *files, *text, *compute], 90)


def workers(part: Part, subjects: list[Subject]) -> int:
    """How many runs the cores and every device's memory can take at once."""
    setup = part.setup
    largest = max((subject.widened or subject.quantised).stat().st_size for subject in subjects)
    # A card that cannot be asked may be small.
    rooms = [setup.memory(gpu) if setup.card_of(gpu) else 4 * GIB for gpu in setup.gpus]
    room = min([setup.memory("cpu"), *rooms])
    return max(1, min(MOST_WORKERS, setup.cores, room // (largest * 3 // 2 + GIB)))


def judge_all(part: Part, title: str, subjects: list[Subject]) -> None:
    if not subjects:
        return
    # The CPU's results do not depend on the batch.
    columns = [("cpu", "prefill"), *product(part.setup.gpus, BATCHES)]
    add = part.section.table(title, *(f"{device}, {batch}" for device, batch in columns))
    at_once = workers(part, subjects)
    with ThreadPoolExecutor(at_once) as pool:
        runs = {
            (subject, device, batch): pool.submit(
                score,
                part,
                subject,
                device,
                BATCHES[batch],
                max(1, part.setup.cores // min(at_once, len(subjects))),
            )
            for subject in subjects
            for device, batch in columns
        }
        for subject in subjects:
            results = [runs[subject, device, batch].result() for device, batch in columns]
            if not results[0].started:
                part.section.omit(subject.quantised.stem, "no time was left")
                continue
            cpu = None if results[0].failure else Score.read(results[0].stdout)
            cells = [
                cell(
                    part,
                    f"{subject.quantised.stem} on {device}, {batch},",
                    result,
                    None if device == "cpu" else cpu,
                )
                for (device, batch), result in zip(columns, results, strict=True)
            ]
            add(subject.quantised.stem, *cells)


def cell(part: Part, what: str, result: Result, cpu: Score | None) -> str:
    if not part.succeeded(what, result):
        return "**failed**" if result.started else "not run"
    text, passes = Score.read(result.stdout).judge(cpu)
    if not passes:
        part.section.fail(f"{what} is over a limit: {text}", result.tail())
    return text if passes else f"**{text}**"


def run(part: Part) -> None:
    setup = part.setup
    part.section.say(EXPLANATION)
    tiny = [
        file for file in sorted(PACK.glob("models/*.gguf")) if not setup.small or file.stem in SMALL_SAMPLE
    ]
    real = [] if setup.small else sorted(PACK.glob("real/*.gguf"))
    large = part.models([LLAMA_1B] if setup.small else [LLAMA_1B, LLAMA_8B]) if setup.gpus else {}
    # The models of real size come first, as nothing else checks the kernels at those sizes.
    fitting = [
        file for file in large.values() if all(part.fits(file.stem, file, each) for each in setup.devices)
    ]
    judge_all(part, "Real size, random weights", [Subject(file, None) for file in fitting])
    for title, files in (("Tiny, random weights", tiny), ("Real weights", real)):
        judge_all(part, title, [subject for file in files if (subject := widen(part, file))])
