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

DIVERGENCE_LIMIT = 0.01
# Each device quantises activations in its own way, which moves a quantised model's perplexity.
WIDENED_BAND, QUANTISED_BAND = 0.01, 0.03
BATCHES = {"prefill": 512, "batch 16": 16, "batch 1": 1}
CONTEXT, SMALL_CONTEXT = 512, 24
SMALL_SAMPLE = ("qwen3",)
MOST_WORKERS = 12
EXPLANATION = (
    "A cell has the KL divergence between a quantised model and its copy widened to F32, both on that "
    f"device. It is marked high from {DIVERGENCE_LIMIT}, at which a GPU fails. The CPU's activations have "
    "8 bits, which takes the sharpest of the tiny random models over that. Then comes the"
    f" distance of the copy's perplexity from the CPU's, which fails at {WIDENED_BAND:.0%}. The synthetic "
    f"models are not widened: they have only the distance, which fails at {QUANTISED_BAND:.0%}. A cell "
    "that fails is bold."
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

    def distance(self, cpu: "Score") -> float:
        return abs(self.perplexity / cpu.perplexity - 1)

    def passes(self, cpu: "Score | None") -> bool:
        """NaN passes no comparison."""
        band = QUANTISED_BAND if self.divergence is None else WIDENED_BAND
        limit = DIVERGENCE_LIMIT if cpu else math.inf
        return self.distance(cpu or self) < band and (self.divergence or 0) < limit

    def describe(self, cpu: "Score | None") -> str:
        figures = []
        if self.divergence is not None:
            figures.append(f"{self.divergence:.5f}" + " (high)" * (self.divergence >= DIVERGENCE_LIMIT))
        figures.append(f"{self.distance(cpu):.2%}" if cpu else f"PPL {self.perplexity:.1f}")
        return ", ".join(figures)


def widen(part: Part, model: Path) -> Subject | None:
    widened = part.setup.scratch / f"{model.stem}-F32.gguf"
    result = part.attempt([part.setup.kvern, "quantize", "--allow-requantize", model, widened, "F32"], 30)
    return Subject(model, widened) if part.succeeded(f"Widening {model.stem}", result) else None


def score(part: Part, subject: Subject, device: str, batch: int, threads: int) -> Result:
    files: list[Argument] = [subject.quantised]
    if subject.widened:
        # Only the first model's perplexity is printed. So small a divergence is about the same both ways.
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
    threads = max(1, part.setup.cores // min(at_once, len(subjects)))
    with ThreadPoolExecutor(at_once) as pool:
        # By device, so that a slow one takes no time from those before it.
        runs = {
            (subject, device, batch): pool.submit(score, part, subject, device, BATCHES[batch], threads)
            for device, batch in columns
            for subject in subjects
        }
        for subject in subjects:
            results = {(device, batch): runs[subject, device, batch].result() for device, batch in columns}
            add(subject.quantised.stem, *cells(part, subject.quantised.stem, results))


def cells(part: Part, name: str, results: dict[tuple[str, str], Result]) -> list[str]:
    """The CPU's result must come first."""
    row, cpu = [], None
    for (device, batch), result in results.items():
        what = f"{name} ({device}, {batch})"
        if not part.succeeded(what, result):
            row.append("not run" if result.cut_short else "**failed**")
            continue
        found = Score.read(result.stdout)
        text = found.describe(cpu)
        if not found.passes(cpu):
            part.section.fail(f"{what} is over a limit: {text}", result.tail())
        row.append(text if found.passes(cpu) else f"**{text}**")
        cpu = found if device == "cpu" else cpu
    return row


def judge_large(part: Part) -> None:
    setup = part.setup
    files = part.models([LLAMA_1B] if setup.small else [LLAMA_1B, LLAMA_8B]).values()
    fitting = [file for file in files if all(part.fits(file.stem, file, each) for each in setup.devices)]
    judge_all(part, "Synthetic model", [Subject(file, None) for file in fitting])


def run(part: Part) -> None:
    part.section.say(EXPLANATION)
    if part.setup.gpus:
        judge_large(part.with_share(1 / 2))
    tiny, real = (sorted(PACK.glob(f"{folder}/*.gguf")) for folder in ("models", "real"))
    if part.setup.small:
        tiny, real = [file for file in tiny if file.stem in SMALL_SAMPLE], []
    for title, files in (("Real model", real), ("Tiny model", tiny)):
        judge_all(part, title, [subject for file in files if (subject := widen(part, file))])
