"""CUDA with no card: NVIDIA's compiler takes the kernels, and a simulator runs them. Needs g++."""

import sys
from pathlib import Path

import pytest

import gpus
from programs import ENVIRONMENT, KVERN, ROOT, Record, attempt, kvern, run

ELF, CUDA_MACHINE = b"\x7fELF", 190


@pytest.fixture
def card(simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    gpus.provide("cuda", simulator, monkeypatch)


@pytest.fixture
def driver_alone(simulator: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The simulated driver, in an environment that leads to no compiler."""
    for name in ("CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PATH", "HOME"):
        monkeypatch.delitem(ENVIRONMENT, name, raising=False)
    monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", str(simulator / "cuda"))
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(tmp_path))


def refusal() -> str:
    result = attempt(KVERN, "check", "--device", "cuda", "--only", "iota")
    assert result.returncode == 1
    return result.stderr.decode()


@pytest.mark.usefixtures("driver_alone")
@pytest.mark.parametrize("capability", ["75", "80", "90"])
def test_nvrtc_compiles_every_kernel(
    capability: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(ENVIRONMENT, "CONDA_PREFIX", sys.prefix)
    monkeypatch.setitem(ENVIRONMENT, "SIMULATED_CAPABILITY", capability)
    # The simulator cannot load real machine code, and the compiler warns of nothing before that.
    assert all("(load the kernels): CUDA_ERROR_INVALID_IMAGE" in line for line in refusal().splitlines())
    [file] = (tmp_path / "kvern/cuda").iterdir()
    image = file.read_bytes()
    assert (image[:4], image[18]) == (ELF, CUDA_MACHINE)
    assert b"paged_attention" in image
    assert f"sm_{capability}".encode() in image


@pytest.mark.usefixtures("driver_alone")
def test_what_is_missing_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    assert "`pip install nvidia-cuda-nvrtc`" in refusal()
    monkeypatch.setitem(ENVIRONMENT, "SIMULATED_CAPABILITY", "61")
    assert "has compute capability 6.1, and 7.5 or more is needed" in refusal()
    monkeypatch.delitem(ENVIRONMENT, "LD_LIBRARY_PATH")
    monkeypatch.setitem(ENVIRONMENT, "CUDA_VISIBLE_DEVICES", "")
    assert "cannot use cuda: NVIDIA's driver" in refusal()


@pytest.mark.usefixtures("card")
def test_auto_leaves_the_card_alone(tiny_gguf: Path) -> None:
    assert "compute capability" in kvern("devices")
    assert b"running on cpu" in run(KVERN, "run", tiny_gguf, "-p", "The", "-n", "1", "-v").stderr


@pytest.mark.usefixtures("card")
def test_a_full_card_gives_the_bytes_needed_and_free(
    tiny_gguf: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(ENVIRONMENT, "SIMULATED_MEMORY", "1000")
    result = run(KVERN, "run", tiny_gguf, "-p", "The", "-n", "1", "--device", "cuda")
    assert b"bytes for intermediate results: the device is full, with 1000 bytes free" in result.stderr


@pytest.mark.usefixtures("card")
def test_every_case(record_property: Record) -> None:
    record_property("cases", gpus.check("cuda", []))


@pytest.mark.usefixtures("card")
def test_faults_state_and_the_trace(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(ENVIRONMENT, "TEST_DEVICE", "cuda")
    manifest = ROOT / "Cargo.toml"
    output = run(
        "cargo", "test", "--manifest-path", manifest, "--workspace", "--test", "gpu_runs", "--", "--ignored"
    )
    assert b"... ok" in output.stdout
