"""The GPUs that checks run on: lavapipe, and a simulated CUDA card.

With KVERN_REAL_CUDA set, the machine's own card takes the simulator's place. With KVERN_REAL_VULKAN,
its own drivers take lavapipe's.
"""

import ctypes
import os
import struct
import sysconfig
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, create_string_buffer
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray

from programs import ENVIRONMENT, KVERN, NO_DRIVER, run

SIMULATOR = Path(__file__).with_name("simulator")
IS_REAL = "KVERN_REAL_CUDA" in os.environ


def build_simulator(folder: Path) -> None:
    """Put each library in a subfolder of its name."""
    run("sh", SIMULATOR / "build.sh", folder)


def lavapipe() -> Path:
    """Where it is installed, with Vulkan's loader and validation layers."""
    return Path(os.environ["KVERN_LAVAPIPE"])


def provide(device: str, simulator: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if device == "vulkan" and "KVERN_REAL_VULKAN" in os.environ:
        monkeypatch.delitem(ENVIRONMENT, NO_DRIVER)
    elif device == "vulkan":
        monkeypatch.setitem(ENVIRONMENT, NO_DRIVER, str(next(lavapipe().glob("share/vulkan/icd.d/*"))))
        monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(simulator))
        # Compiling a shader takes lavapipe longer than running it.
        monkeypatch.setitem(ENVIRONMENT, "GALLIVM_PERF", "nopt")
    elif not IS_REAL:
        monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", f"{simulator / 'cuda'}:{simulator / 'nvrtc'}")
        monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(simulator))


def check(device: str, only: list[str]) -> int:
    """Return the number of cases, which must all pass."""
    result = run(KVERN, "check", "--device", device, *(f"--only={text}" for text in only))
    assert not result.stderr, result.stderr.decode()
    return result.stdout.count(b"  ok  ")


class CudaError(Exception):
    """A call's name and the number of its result."""


class Library:
    """NVIDIA's driver or compiler, or its stand-in. Integers are passed in 64 bits, to suit any parameter."""

    def __init__(self, path: Path | str) -> None:
        self.library = ctypes.CDLL(str(path))

    def call(self, name: str, *arguments: object) -> None:
        widened = (c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments)
        if result := self.library[name](*widened):
            raise CudaError(f"{name}: {result}")

    def get(self, name: str, *arguments: object) -> int:
        """For a call that stores its answer through its first parameter."""
        answer = c_uint64()
        self.call(name, byref(answer), *arguments)
        return answer.value


class Compiler(Library):
    @classmethod
    def real(cls) -> "Compiler":
        folder = Path(sysconfig.get_path("purelib"), "nvidia")
        # NVRTC looks for this by name, and it is not on the loader's path.
        ctypes.CDLL(str(max(folder.rglob("libnvrtc-builtins.so.*"))))
        return cls(max(folder.rglob("libnvrtc.so.*")))

    def compile(self, text: str, target: str) -> bytes:
        program = self.get("nvrtcCreateProgram", text.encode(), None, 0, None, None)
        options = [f"--gpu-architecture=sm_{target}", "--std=c++17", "--device-as-default-execution-space"]
        try:
            self.call("nvrtcCompileProgram", program, 3, (c_char_p * 3)(*map(str.encode, options)))
        except CudaError as error:
            error.add_note(self.output("nvrtcGetProgramLog", program).decode())
            raise
        return self.output("nvrtcGetCUBIN", program)

    def output(self, name: str, program: int) -> bytes:
        size = c_size_t()
        self.call(f"{name}Size", program, byref(size))
        buffer = create_string_buffer(size.value)
        self.call(name, program, buffer)
        return buffer.raw


class Shape(NamedTuple):
    """How a kernel is launched."""

    grid: tuple[int, int, int] = (1, 1, 1)
    threads: int = 32
    shared_bytes: int = 0
    is_programmatic: bool = False


class Card(Library):
    """The first card, with a stream."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.get("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.get("cuStreamCreate", 0)

    def target(self) -> str:
        major, minor = (self.get("cuDeviceGetAttribute", attribute, 0) for attribute in (75, 76))
        return "90a" if major == 9 else f"{major}{minor}"

    def function(self, module: int, name: str) -> int:
        return self.get("cuModuleGetFunction", module, name.encode())

    def upload(self, array: NDArray[Any]) -> int:
        address = self.get("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoD_v2", address, array.tobytes(), array.nbytes)
        return address

    def words(self, address: int, count: int) -> NDArray[np.uint32]:
        words = np.empty(count, np.uint32)
        self.call("cuMemcpyDtoH_v2", words.ctypes.data, address, words.nbytes)
        return words

    def launch(self, function: int, shape: Shape, *arguments: int | bytes) -> None:
        buffers = [
            create_string_buffer(value if isinstance(value, bytes) else struct.pack("Q", value))
            for value in arguments
        ]
        # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, set to 1.
        attribute = (c_int * 18)(6, 0, 1)
        sizes = (*shape.grid, shape.threads, 1, 1, shape.shared_bytes)
        config = struct.pack("7IPPQ", *sizes, self.stream, ctypes.addressof(attribute), shape.is_programmatic)
        pointers = (c_uint64 * len(buffers))(*map(ctypes.addressof, buffers))
        self.call("cuLaunchKernelEx", config, function, pointers, None)
