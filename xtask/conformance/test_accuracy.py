"""Speed costs no accuracy: on the same file, kvern scores a text as llama.cpp does.

Perplexity must agree either way, since too low a figure means that a token saw its future. Its band is
wide for quantised types, whose figure moves by 0.9% between llama.cpp's own equivalent settings. The sharp
check is the KL divergence from the same weights widened to F32.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from gguf import GGUFReader

import verdicts
from programs import Record, divergence, imatrix, kvern, llama, perplexity, scoring

FLOAT_BAND, QUANTISED_BAND = 0.001, 0.015
DIVERGENCE_RATIO = 1.25
WHOLE_TEXT_CHUNKS = 15
# What llama-quantize makes of a dense model, but for its ternary and one-bit types, which kvern refuses.
MIXES = [
    *("Q8_0", "Q6_K", "Q5_1", "Q5_0", "Q5_K_M", "Q5_K_S", "Q4_1", "Q4_0", "Q4_K_M", "Q4_K_S"),
    *("Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K", "Q2_K_S", "IQ4_NL", "IQ4_XS"),
    *("IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
]
# The beginnings of the mixes that it makes only with an importance matrix.
GUIDED = ("IQ1", "IQ2", "IQ3_X", "Q2_K_S")
# The mix that is a type when it is pure, where their names differ.
PURE_MIXES = {"IQ2_S": "IQ2_M", "MXFP4": "MXFP4_MOE"}
# CI leaves out these types, each like one that it keeps, and those that need an importance matrix.
SPARED = ("Q5_1", "Q3_K", "IQ4_NL", *GUIDED)
TYPES = [
    pytest.param(name, marks=[pytest.mark.exhaustive] if name.startswith(SPARED) else [])
    for name in os.environ["KVERN_WEIGHT_TYPES"].split()
]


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
    theirs = verdicts.of_text(smollm("F16"))
    for model in (smollm("F16"), smollm_folder):
        check_perplexity(
            perplexity(kvern("perplexity", *scoring(model))), theirs, FLOAT_BAND, record_property
        )


# SmolLM2's Q4_K_M has four types in it, Q8_0 among them.
@pytest.mark.parametrize(
    "mix", ["Q4_K_M", *(pytest.param(mix, marks=pytest.mark.exhaustive) for mix in ("Q8_0", "Q4_0"))]
)
def test_quantised(smollm: Callable[[str], Path], mix: str, tmp_path: Path, record_property: Record) -> None:
    ours, theirs = check_divergence(smollm(mix), tmp_path, record_property)
    check_perplexity(ours, theirs, QUANTISED_BAND, record_property)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("name", ["smollm", "gpt2"])
def test_every_mix(
    floats: Callable[[str], Path], name: str, mix: str, tmp_path: Path, record_property: Record
) -> None:
    source, model = floats(name), tmp_path / "mix.gguf"
    llama("quantize", *(imatrix(source, llama, 4) if mix.startswith(GUIDED) else []), source, model, mix)
    try:
        ours, theirs = check_divergence(model, tmp_path, record_property)
        if ours != pytest.approx(theirs, rel=QUANTISED_BAND):
            # Over four chunks of GPT-2, llama.cpp's own figure moves by up to 2.4% with `-fa off`.
            # More text averages rounding out, and leaves a bias as it is.
            record_property("perplexity of the sample", f"{ours:.4f}, llama.cpp {theirs:.4f}")
            ours = perplexity(kvern("perplexity", *scoring(model, WHOLE_TEXT_CHUNKS)))
            theirs = verdicts.of_text(model, WHOLE_TEXT_CHUNKS)
    finally:
        # Each mix's files take most of a gigabyte.
        shutil.rmtree(tmp_path)
    check_perplexity(ours, theirs, QUANTISED_BAND, record_property)


@pytest.mark.parametrize("kind", TYPES)
def test_each_type(tiny_gguf: Path, kind: str, tmp_path: Path, record_property: Record) -> None:
    """SmolLM2's rows are no multiple of 256 long, so its files leave most K and IQ kernels idle."""
    model, flags = tmp_path / "pure.gguf", []
    if kind.startswith(GUIDED):
        # The matrix covers neither of these.
        flags = [
            *imatrix(tiny_gguf, llama, 1),
            "--token-embedding-type",
            "Q8_0",
            "--output-tensor-type",
            "Q8_0",
        ]
    llama("quantize", "--pure", *flags, tiny_gguf, model, PURE_MIXES.get(kind, kind))
    assert kind in {tensor.tensor_type.name for tensor in GGUFReader(model).tensors}
    check_divergence(model, tmp_path, record_property)
