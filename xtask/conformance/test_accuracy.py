"""Speed costs no accuracy. The judge of a quantised file is the same file widened to F32.

The kernels' KL divergence from it must be small, and no more than llama.cpp's. Their perplexity must also be
the one that llama.cpp finds for the widened file, since too low a figure means that a token saw its future.
"""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import verdicts
from programs import IS_NATIVE, Record, divergence, imatrix, kvern, llama, perplexity, scoring

FLOAT_BAND, QUANTISED_BAND = 0.001, 0.015
DIVERGENCE_LIMIT, SMALL_MIX_LIMIT = 0.005, 0.01
# The beginnings of the mixes of under 4 bits.
SMALL = ("Q3", "Q2", "Q1", "IQ3", "IQ2", "IQ1")
# Random weights have no outliers, so both programs lose about as much.
RANDOM_RATIO = 1.25
# In sums of 16 bits, levels that fill a byte leave less room to activations that are all of one size.
WHOLE_BYTES, WHOLE_BYTES_RATIO = ("Q8_0", "IQ4_NL", "IQ4_XS"), 3.5
# What llama-quantize makes of a dense model, but for TQ1_0 and TQ2_0, which kvern refuses,
# and Q1_0 and Q2_0, which leave nothing of a model that was not trained in them.
MIXES = [
    *("Q8_0", "Q6_K", "Q5_1", "Q5_0", "Q5_K_M", "Q5_K_S", "Q4_1", "Q4_0", "Q4_K_M", "Q4_K_S"),
    *("Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K", "Q2_K_S", "IQ4_NL", "IQ4_XS"),
    *("IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
]
# The beginnings of the mixes that it makes only with an importance matrix.
GUIDED = ("IQ1", "IQ2", "IQ3_X", "Q2_K_S")
# The mix that is a type when it is pure, where their names differ.
PURE_MIXES = {"IQ2_S": "IQ2_M", "MXFP4": "MXFP4_MOE"}
# conda-forge's llama.cpp is too old to make these. No mix is named after the last two.
NEWER = ("Q1_0", "Q2_0", "NVFP4", "F8_E4M3")
# CI leaves out these types, each like one that it keeps, and those that need an importance matrix.
SPARED = ("Q5_1", "Q3_K", "IQ4_NL", *GUIDED, *NEWER)
TYPES = [
    pytest.param(name, marks=[pytest.mark.exhaustive] if name.startswith(SPARED) else [])
    for name in os.environ["KVERN_WEIGHT_TYPES"].split()
]


class Scores(NamedTuple):
    divergence: float
    their_divergence: float
    perplexity: float
    widened_perplexity: float


def scores(model: Path, folder: Path, record: Record) -> Scores:
    wide = folder / "F32.gguf"
    llama("quantize", "--allow-requantize", model, wide, "F32")
    output = kvern("perplexity", *scoring(model), "--reference", wide)
    widened_perplexity, their_divergence = verdicts.against(model, wide)
    record("KL divergence", f"{divergence(output):.6f}, llama.cpp {their_divergence:.6f}")
    return Scores(divergence(output), their_divergence, perplexity(output), widened_perplexity)


def check_real(found: Scores, mix: str, record: Record) -> None:
    assert found.divergence < (SMALL_MIX_LIMIT if mix.startswith(SMALL) else DIVERGENCE_LIMIT)
    assert found.divergence <= found.their_divergence
    check_perplexity(found.perplexity, found.widened_perplexity, QUANTISED_BAND, record)


def check_perplexity(ours: float, theirs: float, band: float, record: Record) -> None:
    record("perplexity", f"{ours:.4f}, llama.cpp {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=band)


def test_floats(smollm: Callable[[str], Path], smollm_folder: Path, record_property: Record) -> None:
    theirs = verdicts.of_text(smollm("F16"))
    for model in (smollm("F16"), smollm_folder):
        check_perplexity(
            perplexity(kvern("perplexity", *scoring(model))), theirs, FLOAT_BAND, record_property
        )


def test_outliers(floats: Callable[[str], Path], tmp_path: Path, record_property: Record) -> None:
    """GPT-2's are the largest, and this mix has three types. llama.cpp would take minutes to score it."""
    model, wide = tmp_path / "mix.gguf", tmp_path / "F32.gguf"
    llama("quantize", floats("gpt2"), model, "Q4_K_M")
    llama("quantize", "--allow-requantize", model, wide, "F32")
    found = divergence(kvern("perplexity", *scoring(model, 2), "--reference", wide))
    record_property("KL divergence", found)
    assert found < DIVERGENCE_LIMIT


@pytest.mark.exhaustive
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("name", ["smollm", "gpt2"])
def test_every_mix(
    floats: Callable[[str], Path], name: str, mix: str, tmp_path: Path, record_property: Record
) -> None:
    source, model = floats(name), tmp_path / "mix.gguf"
    llama("quantize", *(imatrix(source, llama, 4) if mix.startswith(GUIDED) else []), source, model, mix)
    try:
        check_real(scores(model, tmp_path, record_property), mix, record_property)
    finally:
        # Each mix's files take most of a gigabyte.
        shutil.rmtree(tmp_path)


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
    if kind in NEWER:
        if not IS_NATIVE:
            pytest.skip("needs llama.cpp 1.0")
        llama("quantize", "--tensor-type", f"blk={kind}", tiny_gguf, model, "Q8_0")
    else:
        llama("quantize", "--pure", *flags, tiny_gguf, model, PURE_MIXES.get(kind, kind))
    assert kind in {tensor["type"] for tensor in json.loads(kvern("inspect", model, "--json"))["tensors"]}
    found = scores(model, tmp_path, record_property)
    # Both print six places.
    ratio = WHOLE_BYTES_RATIO if kind in WHOLE_BYTES else RANDOM_RATIO
    assert found.divergence <= ratio * max(found.their_divergence, 1e-6)
