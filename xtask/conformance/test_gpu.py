"""The Vulkan back end, on whichever adapter there is. Needs one, such as lavapipe from mesa-vulkan-drivers."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import tiny
from encoders import ENCODERS
from families import FAMILIES
from programs import ENVIRONMENT, KVERN, NO_DRIVER, Argument, Record, answer, kvern, perplexity, run, scoring

VULKAN, CPU = ("--device", "vulkan"), ("--device", "cpu")
SETTINGS = {
    "every feature": {},
    "as Metal has them": {"KVERN_GPU_WITHOUT": "int8"},
    "no feature": {"KVERN_GPU_WITHOUT": "f16,subgroups,int8"},
    "small bindings": {"KVERN_GPU_BINDING": "6K"},
}
# The cases whose code depends on a setting. Formats do not, so a few stand for them all.
TYPES = ["Q4_K, 1", "Q6_K, 27", "Q6_K, 3", "F16, 27", "Q4_K, 29"]
SAMPLES = {
    "as Metal has them": TYPES[:3],
    "no feature": [*TYPES, "norm", "softmax", "sum, axis 2"],
    "small bindings": [*TYPES, "gather F16", "copy Q8_0", "IQ2_XS, 3"],
    "every feature": [*TYPES, ", 3×", "paged_attention F16", "Q8_0, decod", "delta", "conv", "rope", "norm"],
}


@pytest.fixture(autouse=True)
def with_drivers(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delitem(ENVIRONMENT, NO_DRIVER)


def check(setting: str, only: list[str], monkeypatch: pytest.MonkeyPatch) -> int:
    """Return the number of cases, which must all pass."""
    for name, value in SETTINGS[setting].items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
    result = run(KVERN, "check", *VULKAN, *(f"--only={text}" for text in only))
    assert result.stderr == b""
    return result.stdout.count(b"  ok  ")


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_sample_of_cases(setting: str, monkeypatch: pytest.MonkeyPatch, record_property: Record) -> None:
    record_property("cases", check(setting, SAMPLES[setting], monkeypatch))


@pytest.mark.exhaustive
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_case(setting: str, monkeypatch: pytest.MonkeyPatch, record_property: Record) -> None:
    record_property("cases", check(setting, [], monkeypatch))


def test_a_real_model_answers(smollm: Callable[[str], Path]) -> None:
    assert "Paris" in answer(smollm("Q4_K_M"), *VULKAN)


def distance(model: Path, *flags: Argument) -> float:
    def score(*device: Argument) -> float:
        return perplexity(kvern("perplexity", *scoring(model, 1), *tiny.EXACT, *device))

    return abs(score(*VULKAN, *flags) / score(*CPU) - 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_scores_as_on_the_cpu(name: str, tmp_path: Path, record_property: Record) -> None:
    FAMILIES[name].write(tmp_path)
    found = distance(tmp_path)
    record_property("distance from the CPU:", f"{found:.4%}")
    assert found < tiny.BAND


def test_bert_embeds_as_on_the_cpu(tmp_path: Path) -> None:
    flags: list[Argument] = [ENCODERS["bert"](tmp_path).folder, "--embd-output-format", "array", *tiny.EXACT]
    text = "A mill grinds rye for the people of the valley.\nRye"
    ours, expected = (json.loads(kvern("embed", *flags, "-p", text, *more)) for more in (VULKAN, CPU))
    assert np.linalg.norm(np.subtract(ours, expected), axis=1).max() < tiny.BAND


@pytest.mark.parametrize("name", ["gemma4", "gpt-oss"])
@pytest.mark.parametrize("flags", ["-ngl 2", "--cpu-moe"])
def test_a_part_is_offloaded(name: str, flags: str, tmp_path: Path) -> None:
    FAMILIES[name].write(tmp_path)
    assert distance(tmp_path, *flags.split()) < tiny.BAND


def test_what_does_not_fit_stays_on_the_cpu(tiny_gguf: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    flags: list[Argument] = ["run", tiny_gguf, "-p", "The", "-n", "8", "--temp", "0", "-c", "32"]
    monkeypatch.setitem(ENVIRONMENT, "KVERN_GPU_MEMORY", "2M")
    result = run(KVERN, *flags, *VULKAN, "-v")
    assert result.stdout.decode() == kvern(*flags, *CPU)
    assert b"of weights stay on the cpu" in result.stderr
    on_device, everywhere = re.findall(rb"(\d+) of (\d+) nodes run on vulkan", result.stderr)[-1]
    assert 0 < int(on_device) < int(everywhere)
