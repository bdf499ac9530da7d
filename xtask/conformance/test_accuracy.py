"""Speed costs no accuracy: on the same file, kvern scores a text as llama.cpp does.

Perplexity must agree either way, since too low a figure means that a token saw its future. Its band is
wide for quantised types, whose figure moves by 0.9% between llama.cpp's own equivalent settings. The sharp
check is the KL divergence from the same weights widened to F32.
"""

from collections.abc import Callable
from pathlib import Path

import pytest

from programs import Record, divergence, figure, kvern, llama, perplexity, scoring

FLOAT_BAND, QUANTISED_BAND = 0.001, 0.015
DIVERGENCE_RATIO = 1.25


def against_widened(model: Path, folder: Path) -> tuple[str, str]:
    """What kvern and llama.cpp print when each compares a file with the same one in F32."""
    wide, logits = folder / "F32.gguf", folder / "logits"
    llama("quantize", "--allow-requantize", model, wide, "F32")
    ours = kvern("perplexity", *scoring(model), "--reference", wide)
    llama("perplexity", *scoring(wide), "--kl-divergence-base", logits)
    # On larger batches this build widens the weights for BLAS, and its own kernels would not run.
    flags = ["-ub", "16", "--kl-divergence"]
    return ours, llama("perplexity", *scoring(model), *flags, "--kl-divergence-base", logits)


def check_divergence(ours: str, theirs: str, record: Record) -> None:
    record("KL divergence", f"{divergence(ours):.6f}, llama.cpp {divergence(theirs):.6f}")
    # Both print six places.
    assert divergence(ours) <= DIVERGENCE_RATIO * max(divergence(theirs), 1e-6)


def check_perplexity(ours: str, expected: float, band: float, record: Record) -> None:
    record("perplexity", f"{perplexity(ours)}, llama.cpp {expected}")
    assert perplexity(ours) == pytest.approx(expected, rel=band)


def test_floats(smollm: Callable[[str], Path], smollm_folder: Path, record_property: Record) -> None:
    expected = perplexity(llama("perplexity", *scoring(smollm("F16"))))
    for model in (smollm("F16"), smollm_folder):
        check_perplexity(kvern("perplexity", *scoring(model)), expected, FLOAT_BAND, record_property)


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_quantised(smollm: Callable[[str], Path], mix: str, tmp_path: Path, record_property: Record) -> None:
    ours, theirs = against_widened(smollm(mix), tmp_path)
    check_perplexity(ours, figure(r"Mean PPL\(Q\) +:", theirs), QUANTISED_BAND, record_property)
    check_divergence(ours, theirs, record_property)


def test_each_type(tiny_gguf: Path, weight_type: str, tmp_path: Path, record_property: Record) -> None:
    """SmolLM2's rows are no multiple of 256 long, so its files leave most K-quant kernels idle."""
    model = tmp_path / "pure.gguf"
    llama("quantize", "--pure", tiny_gguf, model, weight_type)
    check_divergence(*against_widened(model, tmp_path), record_property)
