"""llama.cpp's figures for a file.

conda-forge's build has no AVX and takes minutes over each, so they are kept with the installed judges.
"""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

from programs import IS_NATIVE, LLAMA_CPP, data, divergence, llama, perplexity, scoring

KEPT = Path(sys.prefix, "verdicts")


def of_text(model: Path) -> float:
    """The perplexity."""

    def ask() -> list[float]:
        return [perplexity(llama("perplexity", *scoring(model)))]

    return kept("text", model, ask)[0]


def against(model: Path, wide: Path) -> list[float]:
    """The perplexity of `wide`, which is the same model in F32, and the mean KL divergence from it."""

    def ask() -> list[float]:
        logits = ["--kl-divergence-base", str(wide.with_suffix(".logits"))]
        widened = llama("perplexity", *scoring(wide), *logits)
        # On larger batches conda-forge's build widens the weights for BLAS, and its kernels would not run.
        batch = [] if IS_NATIVE else ["-ub", "16"]
        output = llama("perplexity", *scoring(model), *logits, "--kl-divergence", *batch)
        return [perplexity(widened), divergence(output)]

    return kept("widened", model, ask)


def from_floats(model: Path, floats: Path) -> float:
    """The mean KL divergence from `floats`, which the model was quantised from."""

    def ask() -> list[float]:
        logits = floats.with_suffix(".logits")
        if not logits.exists():
            llama("perplexity", *scoring(floats), "--kl-divergence-base", logits)
        flags = ["--kl-divergence-base", str(logits), "--kl-divergence"]
        return [divergence(llama("perplexity", *scoring(model), *flags))]

    return kept("quantised", model, ask)[0]


def kept(question: str, model: Path, ask: Callable[[], list[float]]) -> list[float]:
    """The figures from `ask`, which runs again when the model, text, flags, build or this file change."""
    key = hashlib.sha256(f"{question} {LLAMA_CPP} {scoring(Path())}".encode())
    for source in (model, data("perplexity.txt"), Path(__file__)):
        key.update(source.read_bytes())
    path = KEPT / key.hexdigest()
    if not path.exists():
        KEPT.mkdir(exist_ok=True)
        path.write_text(" ".join(map(str, ask())))
    return [float(number) for number in path.read_text().split()]
