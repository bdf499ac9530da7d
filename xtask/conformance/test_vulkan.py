"""`kvern check` on lavapipe, with and without each optional feature, under the validation layers."""

import re
from collections.abc import Callable
from pathlib import Path

import pytest

import gpus
from programs import ENVIRONMENT, KVERN, Argument, Record, attempt, run

SETTINGS = {
    "every feature": {},
    "as Metal has them": {"KVERN_GPU_WITHOUT": "int8,vectors"},
    "no matrices": {"KVERN_GPU_WITHOUT": "matrices"},
    "no feature": {"KVERN_GPU_WITHOUT": "f16,subgroups,int8,unified"},
    "small bindings": {"KVERN_GPU_BINDING": "6K"},
}
# Each setting gets the cases whose code depends on it. Formats do not, so a few stand for them all.
SAMPLES = {
    "every feature": [
        *("Q6_K, 27", "Q4_K, 29", "F16, 2 rows, shared", "Q8_0, 7 rows", "gather Q4_K", "gated halves"),
        *("strided", "scatter_add", "take", "top_k", "route", "small ops", "sparse", "adamw"),
        *("paged_attention F16, decoding", "odd heads", "causal_conv", "whole keys"),
    ],
    "as Metal has them": ["Q4_K, 1 rows, normed", "Q4_K, 26 rows, gated"],
    "no matrices": ["Q4_K, 40 rows, normed", "paged_attention F16, a prompt"],
    "no feature": ["Q6_K, 27", "3 rows, normed and gated", "softmax"],
    "small bindings": ["Q4_K, 26 rows, shared", "Q4_K, 2 rows, gated", "gather F16"],
}


@pytest.fixture
def setting(request: pytest.FixtureRequest, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    gpus.provide("vulkan", simulator, monkeypatch)
    validation = {
        "WGPU_VALIDATION": "1",
        "VK_LAYER_PATH": str(gpus.lavapipe() / "share/vulkan/explicit_layer.d"),
        "LD_LIBRARY_PATH": str(gpus.lavapipe() / "lib"),
    }
    for name, value in (validation | SETTINGS[request.param]).items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
    return str(request.param)


@pytest.mark.parametrize("setting", SETTINGS, indirect=True)
def test_a_sample_of_cases(setting: str, record_property: Record) -> None:
    record_property("cases", gpus.check("vulkan", SAMPLES[setting]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("setting", SETTINGS, indirect=True)
@pytest.mark.usefixtures("setting")
def test_every_case(record_property: Record) -> None:
    record_property("cases", gpus.check("vulkan", []))


@pytest.mark.parametrize("setting", ["every feature"], indirect=True)
@pytest.mark.usefixtures("setting")
def test_the_validation_layers_are_on(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(ENVIRONMENT, "VK_LOADER_DEBUG", "layer")
    messages = run(KVERN, "check", "--device", "vulkan", "--only", "iota").stderr
    assert b'Insert instance layer "VK_LAYER_KHRONOS_validation"' in messages


def test_a_llama_layer_is_nine_dispatches_and_its_pipelines_are_kept(
    smollm: Callable[[str], Path], simulator: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus.provide("vulkan", simulator, monkeypatch)
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(ENVIRONMENT, "KVERN_GPU_WITHOUT", "matrices")
    flags: list[Argument] = ["--raw", "-p", "a", "-n", "1", "-c", "64", "--device", "vulkan", "-v"]
    logs = [run(KVERN, "run", smollm("Q4_K_M"), *flags).stderr.decode() for _ in range(2)]
    # Its 30 layers lie between the embeddings with RoPE's angles, and the head.
    assert int(re.findall(r"one token takes (\d+) dispatches", logs[0])[-1]) <= 9 * 30 + 12
    assert ["kept on disk" in log for log in logs] == [False, True]


@pytest.mark.parametrize("setting", ["every feature"], indirect=True)
@pytest.mark.usefixtures("setting")
def test_an_adapter_is_chosen_by_its_number(monkeypatch: pytest.MonkeyPatch) -> None:
    def check(device: str) -> str:
        result = attempt(KVERN, "check", "--device", device, "--only", "iota")
        return (result.stdout + result.stderr).decode()

    monkeypatch.setitem(ENVIRONMENT, "GGML_VK_VISIBLE_DEVICES", "0")
    assert "cases on vulkan" in check("Vulkan0")
    assert "there is no GPU 1" in check("vulkan1")
    monkeypatch.setitem(ENVIRONMENT, "GGML_VK_VISIBLE_DEVICES", "0,0")
    assert "cases on vulkan" in check("vulkan1")
    monkeypatch.setitem(ENVIRONMENT, "GGML_VK_VISIBLE_DEVICES", "99")
    assert 'GGML_VK_VISIBLE_DEVICES is "99"' in check("vulkan")
