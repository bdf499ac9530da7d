"""kvern's quantised files beside llama-quantize's: the same types and size, as close to F16, made sooner."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import pytest

import verdicts
from families import FAMILIES
from family import Family
from programs import IS_NATIVE, KVERN, Argument, Record, divergence, imatrix, kvern, llama, scoring, tool
from samples import sampled

MIXES = [
    *("Q2_K", "Q2_K_S", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1"),
    *("Q4_K_S", "Q4_K_M", "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0"),
]
SIZE_BAND, DIVERGENCE_RATIO = 0.01, 1.05
MIB = 1 << 20

Files = Callable[[str], Path]
exhaustive = pytest.mark.exhaustive


@dataclass(frozen=True)
class Case:
    """A real model, a mix, and whether an importance matrix guides it."""

    name: str
    mix: str
    guided: bool

    def __str__(self) -> str:
        return f"{self.name}-{self.mix}-{'guided' if self.guided else 'plain'}"


# llama-quantize makes Q2_K_S only with an importance matrix.
KINDS = [(mix, guided) for mix in MIXES for guided in (False, True) if guided or mix != "Q2_K_S"]
# conda-forge's is too old for these. They leave too little of a real model to compare divergences.
NEWER = [("Q1_0", False), ("Q2_0", False)] if IS_NATIVE else []
CASES = [Case(name, *kind) for name in ("smollm", "gpt2") for kind in KINDS]

# Rows of 256 take every type, and these sizes meet each rule that depends on a model's shape.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_key_value_heads": 1}
SHAPES = {
    "eight-experts": Family("MixtralForCausalLM", WIDE | {"num_local_experts": 8}, []),
    "deep": Family("LlamaForCausalLM", WIDE | {"num_hidden_layers": 17, "num_key_value_heads": 2}, []),
    "70b": Family("LlamaForCausalLM", WIDE | {"num_hidden_layers": 80, "intermediate_size": 32}, []),
    **{name: FAMILIES[name] for name in ("qwen35moe", "gemma4", "gemma4-experts", "gpt-oss", "phi3-long")},
}


def write_both(model: Path, mix: str, flags: list[Argument], folder: Path) -> tuple[Path, Path]:
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    kvern("quantize", *flags, model, ours, mix)
    llama("quantize", *flags, model, theirs, mix)
    assert ours.stat().st_size == pytest.approx(theirs.stat().st_size, rel=SIZE_BAND)
    return ours, theirs


def check_divergence(ours: float, theirs: float, record: Record) -> None:
    record("KL divergence", f"{ours:.6f}, llama.cpp {theirs:.6f}, ratio {ours / theirs:.3f}")
    assert ours <= DIVERGENCE_RATIO * theirs


@pytest.mark.parametrize("shape", sampled(SHAPES, ["deep", "eight-experts", "qwen35moe"]))
def test_each_tensor_takes_the_type_it_does_in_llama_cpp(shape: str, tmp_path: Path) -> None:
    model = tmp_path / "F16.gguf"
    SHAPES[shape].write(tmp_path)
    kvern("convert", tmp_path, model, "--type", "f16")
    # llama-quantize fails on rows that are not whole blocks of Q1_0.
    for mix, guided in KINDS + (NEWER if shape in ("deep", "eight-experts") else []):
        flags = ["--dry-run", *(imatrix(model, kvern, 1) if guided else []), model, tmp_path / "none", mix]
        ours = dict(re.findall(r"^(\S+) +(\w+) +\[", kvern("quantize", *flags), re.MULTILINE))
        plan = llama("quantize", *flags)
        theirs = dict(re.findall(r"\] +(\S+) +- \[.*?type = +(\w+)", plan))
        # A warning can part a tensor's name from its new type.
        theirs |= re.findall(r"\] +(\S+) +- \[[^\[]*?-> +[\d.]+ MiB \((\w+)\)", plan)
        assert ours
        assert ours == {name: kind.upper() for name, kind in theirs.items()}, (mix, guided)


@pytest.mark.parametrize(
    "case", [Case("gpt2", "Q3_K_S", guided=False), Case("smollm", "Q4_0", guided=True)], ids=str
)
def test_a_sample(floats: Files, case: Case, tmp_path: Path, record_property: Record) -> None:
    """Here kvern scores both files, as conda-forge's llama.cpp takes minutes over each."""
    model = floats(case.name)
    files = write_both(model, case.mix, imatrix(model, kvern, 2) if case.guided else [], tmp_path)
    llama("perplexity", *scoring(files[0], 1), "-c", "16")
    ours, theirs = (
        divergence(kvern("perplexity", *scoring(file, 2), "--reference", model)) for file in files
    )
    check_divergence(ours, theirs, record_property)


@exhaustive
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_mix(floats: Files, case: Case, tmp_path: Path, record_property: Record) -> None:
    """llama.cpp collects the importance, and loads and scores both files."""
    model = floats(case.name)
    files = write_both(model, case.mix, imatrix(model, llama, 4) if case.guided else [], tmp_path)
    ours, theirs = (verdicts.from_floats(file, model) for file in files)
    shutil.rmtree(tmp_path)
    check_divergence(ours, theirs, record_property)


@exhaustive
@pytest.mark.skipif(not IS_NATIVE, reason="needs a natively compiled llama.cpp")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_time(floats: Files, case: Case, tmp_path: Path, record_property: Record) -> None:
    model, out, threads = floats(case.name), tmp_path / "out.gguf", len(os.sched_getaffinity(0))
    flags = [*(imatrix(model, llama, 4) if case.guided else []), model, out, case.mix, str(threads)]

    def seconds(program: Callable[..., str]) -> float:
        start = time.perf_counter()
        program("quantize", *flags)
        elapsed = time.perf_counter() - start
        out.unlink()
        return elapsed

    rounds = [(seconds(kvern), seconds(llama))]
    # One round settles a wide margin, and the slow mixes are those that have one.
    if rounds[0][0] > rounds[0][1] / 2:
        rounds += [(seconds(kvern), seconds(llama)) for _ in range(8)]
    ours, theirs = (median(times) for times in zip(*rounds, strict=True))
    ratio = median(ours / theirs for ours, theirs in rounds)
    record_property("seconds", f"{ours:.2f}, llama.cpp {theirs:.2f}, ratio {ratio:.2f}")
    assert ratio <= 1


def test_memory_is_bounded_by_the_largest_tensor(
    floats: Files, tmp_path: Path, record_property: Record
) -> None:
    model = floats("smollm")
    largest = max(tensor["bytes"] for tensor in json.loads(kvern("inspect", model, "--json"))["tensors"])
    used = int(tool("peak_memory", KVERN, "quantize", model, tmp_path / "out.gguf", "Q8_0", "2"))
    record_property("peak", f"{used // MIB} MiB; the largest tensor has {largest // MIB} MiB")
    # The whole file is five times that tensor.
    assert largest < used < 2 * largest + 16 * MIB
