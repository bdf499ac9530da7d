"""`kvern check` on Vulkan, with and without the optional features. Needs an adapter, such as lavapipe."""

from pathlib import Path

import pytest

import gpus
from programs import ENVIRONMENT, KVERN, Record, attempt, kvern, run

SETTINGS = {
    "every feature": {},
    "as Metal has them": {"KVERN_GPU_WITHOUT": "int8"},
    "no feature": {"KVERN_GPU_WITHOUT": "f16,subgroups,int8"},
    "small bindings": {"KVERN_GPU_BINDING": "6K"},
}
# The first setting gets each kernel and each format, and the rest the cases whose code depends on them.
# Formats do not, so a few stand for them all.
TYPES = ["Q4_K, 1", "Q6_K, 27", "Q6_K, 3", "F16, 27", "Q4_K, 29"]
KERNELS = [
    *("strided", "gather Q4_K", "scatter_add", "take", "top_k", "route", "rope", "concat", "sparse", "adamw"),
    *("attention F16", "a window", "odd heads", "causal_conv", "whole keys"),
    *("Q4_0, outliers", "gated halves"),
]
SAMPLES = {
    "every feature": [*TYPES, *KERNELS, ", 2 rows, gated"],
    "as Metal has them": TYPES[:3],
    "no feature": [*TYPES, "norm", "softmax", "sum, axis 2"],
    "small bindings": [*TYPES, "gather F16", "copy Q8_0", "IQ2_XS, 3"],
}


@pytest.fixture
def setting(request: pytest.FixtureRequest, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    gpus.provide("vulkan", simulator, monkeypatch)
    for name, value in SETTINGS[request.param].items():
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
def test_lavapipe_comes_with_a_warning() -> None:
    messages = run(KVERN, "check", "--device", "vulkan", "--only", "iota").stderr
    assert (b"only for tests" in messages) == ("llvmpipe" in kvern("devices"))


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
