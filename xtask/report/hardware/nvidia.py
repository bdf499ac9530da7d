"""Describes the first NVIDIA card, or measures one of its ceilings, and prints JSON.

It is a program of its own, so that a fault or a hang in the driver cannot stop the report.
"""

import argparse
import ctypes
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from ctypes import CDLL, byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np

# From cuda.h, library_types.h and cublas_api.h.
MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
CUDA_R_16F, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT, CUBLAS_OP_N, CUBLAS_OP_T = 2, 68, -1, 0, 1

THREADS = 256


class MissingError(Exception):
    """A library that a method needs is not installed."""


def call(library: CDLL, name: str, *arguments: object) -> None:
    """A plain `int` is passed in 32 bits, so sizes and addresses need their own types."""
    if status := getattr(library, name)(*arguments):
        raise RuntimeError(f"{name} gave error {status}")


def load(name: str, companion: str, newest: int) -> CDLL:
    """A library of the toolkit, or of NVIDIA's Python packages, that is no newer than the driver."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"]
    folders = [Path(toolkit, "lib64") for toolkit in toolkits if toolkit]
    folders += [folder for site in sys.path if site for folder in Path(site).glob("nvidia/*/lib")]
    for major in range(newest, 11, -1):
        file = f"lib{name}.so.{major}"
        try:
            return CDLL(file)
        except OSError:
            for folder in (folder for folder in folders if (folder / file).exists()):
                # The library asks for its companion by name alone.
                for needed in folder.glob(f"lib{companion}.so.{major}*"):
                    CDLL(str(needed))
                return CDLL(str(folder / file))
    try:
        return CDLL(f"lib{name}.so")
    except OSError:
        raise MissingError(f"lib{name} was not found") from None


def mma_depth(capability: int) -> int:
    """Turing has no m16n8k16."""
    return 16 if capability >= 80 else 8


def compile_kernels(capability: int, newest: int) -> bytes:
    nvrtc, program, size = load("nvrtc", "nvrtc-builtins", newest), c_void_p(), c_size_t()
    source = Path(__file__).with_name("ceilings.cu").read_bytes()
    call(nvrtc, "nvrtcCreateProgram", byref(program), source, b"ceilings.cu", 0, None, None)
    options = [f"--gpu-architecture=sm_{capability}".encode(), f"-DDEPTH={mma_depth(capability)}".encode()]
    if nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options)):
        call(nvrtc, "nvrtcGetProgramLogSize", program, byref(size))
        log = ctypes.create_string_buffer(size.value)
        call(nvrtc, "nvrtcGetProgramLog", program, log)
        raise RuntimeError(f"NVRTC refused the kernels: {log.value.decode()}")
    call(nvrtc, "nvrtcGetCUBINSize", program, byref(size))
    image = ctypes.create_string_buffer(size.value)
    call(nvrtc, "nvrtcGetCUBIN", program, image)
    return image.raw


class Card:
    def __init__(self, *, small: bool) -> None:
        self.small = small
        # In kvern's order, so that both have the same driver.
        try:
            self.driver = CDLL("libcuda.so")
        except OSError:
            self.driver = CDLL("libcuda.so.1")
        self.handle, context, version = c_int(), c_void_p(), c_int()
        call(self.driver, "cuInit", 0)
        call(self.driver, "cuDriverGetVersion", byref(version))
        call(self.driver, "cuDeviceGet", byref(self.handle), 0)
        call(self.driver, "cuDevicePrimaryCtxRetain", byref(context), self.handle)
        call(self.driver, "cuCtxSetCurrent", context)
        self.cuda = version.value // 1000, version.value % 1000 // 10
        self.capability = 10 * self.attribute(CAPABILITY_MAJOR) + self.attribute(CAPABILITY_MINOR)
        self.multiprocessors = self.attribute(MULTIPROCESSOR_COUNT)

    def attribute(self, which: int) -> int:
        value = c_int()
        call(self.driver, "cuDeviceGetAttribute", byref(value), which, self.handle)
        return value.value

    def name(self) -> str:
        name = ctypes.create_string_buffer(256)
        call(self.driver, "cuDeviceGetName", name, len(name), self.handle)
        return name.value.decode()

    def free_memory(self) -> int:
        free, total = c_size_t(), c_size_t()
        call(self.driver, "cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        call(self.driver, "cuMemAlloc_v2", byref(address), c_size_t(size))
        return address

    def upload(self, address: int, array: np.ndarray) -> None:
        call(
            self.driver,
            "cuMemcpyHtoD_v2",
            c_uint64(address),
            c_void_p(array.ctypes.data),
            c_size_t(array.nbytes),
        )

    def kernel(self, name: str, blocks: int, arguments: Sequence[c_uint64 | c_int]) -> Callable[[], None]:
        """The function that launches it."""
        module, function = c_void_p(), c_void_p()
        call(self.driver, "cuModuleLoadData", byref(module), compile_kernels(self.capability, self.cuda[0]))
        call(self.driver, "cuModuleGetFunction", byref(function), module, name.encode())

        def launch() -> None:
            addresses = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
            call(
                self.driver, "cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, None, addresses, None
            )

        return launch

    def seconds(self, launch: Callable[[], object]) -> float:
        """What one launch takes, in the best of a few bursts. The first ones raise the clocks."""
        bursts, launches = (1, 1) if self.small else (8, 10)
        times = []
        for _ in range(bursts):
            call(self.driver, "cuCtxSynchronize")
            started = time.perf_counter()
            for _ in range(launches):
                launch()
            call(self.driver, "cuCtxSynchronize")
            times.append(time.perf_counter() - started)
        return min(times) / launches

    def matrix_side(self) -> int:
        return 256 if self.small else 8192


def read(card: Card) -> float:
    """Bytes a second, from a buffer far larger than any cache."""
    piece = (
        np.random.default_rng(0).integers(1 << 31, size=1 << (14 if card.small else 22), dtype=np.uint32) * 2
    )
    pieces = 1 if card.small else min(4 << 30, card.free_memory() // 2) // piece.nbytes
    size = pieces * piece.nbytes
    buffer = card.allocate(size)
    for index in range(pieces):
        card.upload(buffer.value + index * piece.nbytes, piece)
    # A thread turns its loop four times, with four loads of 16 bytes in each.
    blocks = size // (THREADS * 4 * 4 * 16)
    return size / card.seconds(
        card.kernel("read_all", blocks, [buffer, c_uint64(size // 16), card.allocate(4)])
    )


def mma(card: Card) -> float:
    blocks, turns = (1, 1) if card.small else (8 * card.multiprocessors, 4096)
    launch = card.kernel("multiply", blocks, [c_int(turns), card.allocate(4 * blocks * THREADS)])
    products = blocks * THREADS // 32 * turns * 8
    return 2 * 16 * 8 * mma_depth(card.capability) * products / card.seconds(launch)


def cublas(card: Card) -> float:
    library, handle, side = load("cublas", "cublasLt", card.cuda[0]), c_void_p(), card.matrix_side()
    # Zeros would take less power, and so run faster than a model does.
    matrix = np.tile(
        np.random.default_rng(0).standard_normal((256, side)).astype(np.float16), (side // 256, 1)
    )
    a, b, product = (card.allocate(matrix.nbytes) for _ in range(3))
    card.upload(a.value, matrix)
    card.upload(b.value, matrix)
    call(library, "cublasCreate_v2", byref(handle))
    one, zero = c_float(1), c_float(0)
    arguments = [
        *(handle, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side),
        *(byref(one), a, CUDA_R_16F, side, b, CUDA_R_16F, side),
        *(byref(zero), product, CUDA_R_16F, side, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
    ]
    return 2 * side**3 / card.seconds(lambda: call(library, "cublasGemmEx", *arguments))


def pytorch(card: Card) -> float:
    try:
        import torch  # noqa: PLC0415 - It takes seconds, and may be absent.
    except ImportError:
        raise MissingError("PyTorch is not installed") from None
    if not torch.cuda.is_available():
        raise MissingError("this PyTorch has no CUDA")
    side = card.matrix_side()
    a, b = torch.randn(2, side, side, dtype=torch.float16, device="cuda")
    return 2 * side**3 / card.seconds(lambda: a @ b.T)


METHODS = {"read": read, "cublas": cublas, "torch": pytorch, "mma": mma}


def answer(question: str, card: Card) -> dict[str, object]:
    if question == "card":
        sizes = {"multiprocessors": card.multiprocessors, "free_memory": card.free_memory()}
        return {"name": card.name(), "cuda": ".".join(map(str, card.cuda)), **sizes}
    try:
        return {"rate": METHODS[question](card)}
    except MissingError as error:
        return {"missing": str(error)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["card", *METHODS])
    parser.add_argument("--small", action="store_true", help="use sizes that a simulator can take")
    options = parser.parse_args()
    print(json.dumps(answer(options.question, Card(small=options.small))))
