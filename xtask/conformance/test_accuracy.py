"""Speed costs no accuracy: on the same file, kvern scores a text as llama.cpp does.

Perplexity must agree either way, since too low a figure means that a token saw its future. Its band is
wide for quantised types, whose figure moves by 0.9% between llama.cpp's own equivalent settings. The sharp
check is the KL divergence from the same weights widened to F32.
"""

from collections.abc import Callable
from pathlib import Path

import pytest

import verdicts
from programs import Record, divergence, kvern, llama, perplexity, scoring

FLOAT_BAND, QUANTISED_BAND = 0.001, 0.015
DIVERGENCE_RATIO = 1.25


def check_divergence(model: Path, folder: Path, record: Record) -> tuple[float, float]:
    """Return kvern's perplexity and llama.cpp's, which the same runs give."""
    wide = folder / "F32.gguf"
    llama("quantize", "--allow-requantize", model, wide, "F32")
    output = kvern("perplexity", *scoring(model), "--reference", wide)
    their_perplexity, their_divergence = verdicts.against(model, wide)
    record("KL divergence", f"{divergence(output):.6f}, llama.cpp {their_divergence:.6f}")
    # Both print six places.
    assert divergence(output) <= DIVERGENCE_RATIO * max(their_divergence, 1e-6)
    return perplexity(output), their_perplexity


def check_perplexity(ours: float, theirs: float, band: float, record: Record) -> None:
    record("perplexity", f"{ours:.4f}, llama.cpp {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=band)


def test_floats(smollm: Callable[[str], Path], smollm_folder: Path, record_property: Record) -> None:
    theirs = verdicts.of_floats(smollm("F16"))
    for model in (smollm("F16"), smollm_folder):
        check_perplexity(
            perplexity(kvern("perplexity", *scoring(model))), theirs, FLOAT_BAND, record_property
        )


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_quantised(smollm: Callable[[str], Path], mix: str, tmp_path: Path, record_property: Record) -> None:
    ours, theirs = check_divergence(smollm(mix), tmp_path, record_property)
    check_perplexity(ours, theirs, QUANTISED_BAND, record_property)


def test_each_type(tiny_gguf: Path, weight_type: str, tmp_path: Path, record_property: Record) -> None:
    """SmolLM2's rows are no multiple of 256 long, so its files leave most K-quant kernels idle."""
    model = tmp_path / "pure.gguf"
    llama("quantize", "--pure", tiny_gguf, model, weight_type)
    check_divergence(model, tmp_path, record_property)
