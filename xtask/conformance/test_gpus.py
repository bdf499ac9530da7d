"""Models give on each GPU what they give on the CPU."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import gpus
import tiny
from encoders import ENCODERS
from families import FAMILIES
from programs import (
    ENVIRONMENT,
    KVERN,
    Argument,
    Record,
    answer,
    data,
    divergence,
    kvern,
    perplexity,
    run,
    scoring,
)
from samples import sampled

Device = tuple[str, str]
CPU = ("--device", "cpu")
# Both stand-ins are slow, so CI gives them families that have most kinds of layer between them.
SAMPLED = {
    "vulkan": {"gpt-oss", "nemotron_h_moe"},
    "cuda": {"gpt-oss", "qwen35"},
}
SCORED = [
    pytest.param(device, name, marks=[] if name in kept else [pytest.mark.exhaustive])
    for device, kept in SAMPLED.items()
    for name in FAMILIES
]


@pytest.fixture(params=["vulkan", "cuda"])
def gpu(request: pytest.FixtureRequest, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> Device:
    gpus.provide(request.param, simulator, monkeypatch)
    return "--device", request.param


@pytest.mark.exhaustive
def test_a_real_model_answers(gpu: Device, smollm: Callable[[str], Path]) -> None:
    assert "Paris" in answer(smollm("Q4_K_M"), *gpu)


@pytest.mark.exhaustive
@pytest.mark.parametrize("gpu", ["vulkan", "cuda"], indirect=True)
@pytest.mark.parametrize("name", ["gpt2", "smollm"])
def test_outliers_cost_little(
    gpu: Device, name: str, floats: Callable[[str], Path], tmp_path: Path, record_property: Record
) -> None:
    quantised, widened = tmp_path / "quantised.gguf", tmp_path / "widened.gguf"
    kvern("quantize", floats(name), quantised, "Q4_K_M")
    kvern("quantize", "--allow-requantize", quantised, widened, "F32")
    text: list[Argument] = ["-f", data("perplexity.txt"), "-c", "32", "--chunks", "1"]
    found = divergence(kvern("perplexity", quantised, *text, "--reference", widened, *gpu))
    record_property("KL divergence", found)
    assert found < 0.01


def distance(model: Path, *flags: Argument) -> tuple[float, int]:
    """Return also how many nodes stayed on the CPU."""
    command: list[Argument] = ["perplexity", *scoring(model, 1), *tiny.EXACT]
    result = run(KVERN, *command, *flags, "-v")
    kept = re.findall(rb"nodes run on \w+, and (\d+) on the cpu", result.stderr)[-1]
    return abs(perplexity(result.stdout.decode()) / perplexity(kvern(*command, *CPU)) - 1), int(kept)


@pytest.mark.parametrize(("gpu", "name"), SCORED, indirect=["gpu"])
def test_each_family_scores_as_on_the_cpu(
    gpu: Device, name: str, tmp_path: Path, record_property: Record
) -> None:
    FAMILIES[name].write(tmp_path)
    found, kept = distance(tmp_path, *gpu)
    record_property("distance from the CPU:", f"{found:.4%}")
    assert found < tiny.BAND
    assert kept == 0


def test_bert_embeds_as_on_the_cpu(gpu: Device, tmp_path: Path) -> None:
    flags: list[Argument] = [ENCODERS["bert"](tmp_path).folder, "--embd-output-format", "array", *tiny.EXACT]
    text = "A mill grinds rye for the people of the valley.\nRye"
    ours, expected = (json.loads(kvern("embed", *flags, "-p", text, *more)) for more in (gpu, CPU))
    assert np.linalg.norm(np.subtract(ours, expected), axis=1).max() < tiny.BAND


@pytest.mark.parametrize("name", sampled(["gemma4", "gpt-oss"], {"gpt-oss"}))
@pytest.mark.parametrize("flags", sampled(["-ngl 2", "--cpu-moe"], {"--cpu-moe"}))
def test_a_part_is_offloaded(gpu: Device, name: str, flags: str, tmp_path: Path) -> None:
    FAMILIES[name].write(tmp_path)
    found, kept = distance(tmp_path, *gpu, *flags.split())
    assert found < tiny.BAND
    # This Gemma has no experts to keep.
    assert (kept == 0) == ((name, flags) == ("gemma4", "--cpu-moe"))


def test_what_does_not_fit_stays_on_the_cpu(
    gpu: Device, tiny_gguf: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    flags: list[Argument] = ["run", tiny_gguf, "-p", "The", "-n", "8", "--temp", "0", "-c", "32"]
    monkeypatch.setitem(ENVIRONMENT, "KVERN_GPU_MEMORY", "2M")
    result = run(KVERN, *flags, *gpu, "-v")
    assert result.stdout.decode() == kvern(*flags, *CPU)
    assert b"of weights stay on the cpu" in result.stderr
    on_device, everywhere = re.findall(rb"(\d+) of (\d+) nodes run on", result.stderr)[-1]
    assert 0 < int(on_device) < int(everywhere)
