"""The GPUs that checks run on: any Vulkan adapter, such as lavapipe, and a simulated CUDA card.

With KVERN_REAL_CUDA set, the machine's own card takes the simulator's place.
"""

import os
from pathlib import Path

import pytest

from programs import ENVIRONMENT, KVERN, NO_DRIVER, run

SIMULATOR = Path(__file__).with_name("simulator")


def build_simulator(folder: Path) -> None:
    """Put each library in a subfolder of its name."""
    header = f'-DDEVICE_H="{SIMULATOR / "device.h"}"'
    for name in ("cuda", "nvrtc"):
        (folder / name).mkdir()
        flags = ["-std=c++17", "-Wall", "-Werror", "-O1", "-shared", "-fPIC", header]
        run("c++", *flags, SIMULATOR / f"{name}.cpp", "-o", folder / name / f"lib{name}.so")


def provide(device: str, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if device == "vulkan":
        monkeypatch.delitem(ENVIRONMENT, NO_DRIVER)
    elif "KVERN_REAL_CUDA" not in os.environ:
        monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", f"{simulator / 'cuda'}:{simulator / 'nvrtc'}")
        monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(simulator))


def check(device: str, only: list[str]) -> int:
    """Return the number of cases, which must all pass."""
    result = run(KVERN, "check", "--device", device, *(f"--only={text}" for text in only))
    assert all(b"lavapipe is only for tests" in line for line in result.stderr.splitlines())
    return result.stdout.count(b"  ok  ")
