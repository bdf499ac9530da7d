"""The CUDA simulator: its instructions agree with NumPy, and each of its checks catches a planted fault.

With KVERN_REAL_CUDA set, the same instructions run on the machine's own card, which judges the simulator.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from gpus import IS_REAL, SIMULATOR, Card, Compiler, CudaError, Shape
from programs import ROOT

# The function of a kernel, by its file and its name.
Kernels = Callable[[str, str], int]
Output = pytest.CaptureFixture[str]

INVALID_VALUE, LAUNCH_FAILED, CAPTURE_SPOILT = ": 1$", ": 719$", ": 901$"
GRANULE = 64 << 10
POISON = 0xFFFFFFFF
# A CUmemAllocationProp and a CUmemAccessDesc for the first card.
PROPERTIES, ACCESS = struct.pack("4i16x", 1, 0, 1, 0), struct.pack("3i", 1, 0, 3)

FAULTS = {
    "read_after_write": "race: ",
    "read_within_a_warp": "race: ",
    "write_after_reads": "race: ",
    "neighbouring_bytes": "race: writes byte",
    "read_among_atomics": "race: ",
    "write_after_ldmatrix": "race: ",
    "misaligned_vector": "a misaligned access",
    "misaligned_half": "a misaligned access",
    "misaligned_ldmatrix": "a misaligned access",
    "misaligned_copy": "a misaligned access",
    "beyond_shared": "a read at byte 4096, outside the launch's 4096 bytes",
    "beyond_global": "outside all memory",
    "division": "division by zero",
    "later_group_of_copies": "before the wait for a copy",
    "uncommitted_copy": "before the wait for a copy",
    "copy_of_another_warp": "reads byte",
    "barrier_in_a_branch": "deadlock: ",
    "barrier_against_shuffle": "deadlock: ",
    "shuffle_after_return": "only 1 lanes of a warp come to a shuffle",
    "unpublished": "no publish_to_tensor_cores",
    "not_begun": "no warpgroup_begin",
    "part_of_a_warpgroup": "only some warps",
    "product_in_flight": "no warpgroup_wait",
    "operand_overwritten": "race: warpgroup_mma reads",
}
EARLY_FAULTS = {
    "early_write": "writes global memory before",
    "early_read": "reads an allocation that kernels write",
    "no_wait": "it ends without",
}

simulated = pytest.mark.skipif(IS_REAL, reason="it is about the simulator's own behaviour")


def source(name: str) -> str:
    [ptx] = (ROOT / "tensor/cuda/src/kernels").rglob("ptx.cu")
    files = (ptx, SIMULATOR / f"tests/{name}.cu")
    return "".join(f'#line 1 "{file.name}"\n{file.read_text()}' for file in files)


@pytest.fixture(scope="module")
def card(simulator: Path) -> Card:
    return Card("libcuda.so.1" if IS_REAL else simulator / "cuda/libcuda.so")


@pytest.fixture(scope="module")
def compiler(simulator: Path) -> Compiler:
    return Compiler.real() if IS_REAL else Compiler(simulator / "nvrtc/libnvrtc.so")


@pytest.fixture(scope="module")
def kernels(card: Card, compiler: Compiler) -> Kernels:
    @cache
    def module(file: str) -> int:
        return card.get("cuModuleLoadData", compiler.compile(source(file), card.target()))

    return lambda file, name: card.function(module(file), name)


@contextmanager
def failing(capfd: Output, kernel: str, complaint: str, result: str = LAUNCH_FAILED) -> Iterator[None]:
    with pytest.raises(CudaError, match=result):
        yield
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith(f"simulator: {kernel}: ")
    assert complaint in line


def results(card: Card, function: int, shape: Shape, count: int, *inputs: NDArray[Any]) -> NDArray[np.uint32]:
    """The words that a kernel writes to its last argument."""
    output = card.upload(np.zeros(count, np.uint32))
    card.launch(function, shape, *map(card.upload, inputs), output)
    return card.words(output, count)


def add(card: Card, kernels: Kernels, operand: int, result: int, *, is_programmatic: bool = False) -> None:
    """Add 7 to 32 words."""
    shape = Shape(is_programmatic=is_programmatic)
    card.launch(kernels("runtime", "add"), shape, struct.pack("3Q", operand, result, 7))


def captured(card: Card, work: Callable[[], object]) -> int:
    graph = ctypes.c_uint64()
    card.call("cuStreamBeginCapture_v2", card.stream, 0)
    try:
        work()
    finally:
        card.call("cuStreamEndCapture", card.stream, ctypes.byref(graph))
    executable = card.get("cuGraphInstantiateWithFlags", graph, 0)
    card.call("cuGraphDestroy", graph)
    return executable


def map_granule(card: Card, address: int) -> None:
    handle = card.get("cuMemCreate", GRANULE, PROPERTIES, 0)
    card.call("cuMemMap", address, GRANULE, 0, handle, 0)
    card.call("cuMemSetAccess", address, GRANULE, ACCESS, 1)
    card.call("cuMemRelease", handle)


@pytest.mark.parametrize("target", ["75", "80", "90a"])
def test_the_instructions_build_for_a_real_card(target: str) -> None:
    image = Compiler.real().compile(source("instructions"), target)
    assert (b"by_warpgroup_16" in image) == (target == "90a")


@pytest.mark.parametrize(
    ("name", "rows", "depth", "columns"),
    [
        ("without_ldmatrix", 16, 16, 8),
        ("by_columns", 64, 64, 64),
        ("by_rows", 64, 64, 64),
        *((f"by_warpgroup_{octets}", 64, 64, 8 * octets) for octets in (4, 8, 16)),
        pytest.param("by_warpgroup_32", 64, 64, 256, marks=simulated),
    ],
)
def test_products_agree_with_numpy(  # noqa: PLR0913, PLR0917
    card: Card, kernels: Kernels, name: str, rows: int, depth: int, columns: int
) -> None:
    if "warpgroup" in name and card.target() != "90a":
        pytest.skip("the card has no wgmma")
    # Small integers make every sum exact, in any order.
    random = np.random.default_rng(0)
    a, b = random.integers(-50, 50, (rows, depth)), random.integers(-50, 50, (depth, columns))
    given = (matrix.astype(np.float16) for matrix in (a, b if name == "by_rows" else b.T))
    shape = Shape(threads=2 * rows, shared_bytes=128 * (rows + columns))
    product = results(card, kernels("instructions", name), shape, rows * columns, *given)
    np.testing.assert_array_equal(product.view(np.float32).reshape(rows, columns), a @ b)


def test_arithmetic_agrees_with_numpy(card: Card, kernels: Kernels) -> None:
    count = 1 << 16
    words = np.random.default_rng(0).integers(1 << 32, size=(count, 3), dtype=np.uint32)
    halves = words.view(np.float16)
    # Each product lies midway between two halves, and a base too small for a float's sum breaks the tie.
    halves[:2, :4] = [[1.5, -1.5, 683, 2**-24], [1.5, -1.5, 685, -(2**-24)]]
    shape = Shape((count // 128, 1, 1), 128)
    found = results(card, kernels("instructions", "arithmetic"), shape, 3 * count, words).reshape(count, 3)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float64)
        on_line = (wide[:, :2] * wide[:, 2:3] + wide[:, 3:4]).astype(np.float16)
        narrowed = words.view(np.float32)[:, 2].astype(np.float16)
    expected = np.column_stack([on_line, halves[:, 1], narrowed])
    np.testing.assert_array_equal(found.view(np.float16)[:, :4], expected)
    picks = words[:, 2:] >> np.arange(0, 16, 4) & 7
    picked = np.take_along_axis(words.view(np.uint8), picks, axis=1)
    np.testing.assert_array_equal(found.view(np.uint8)[:, 8:], picked)


def test_lanes_exchange_values(card: Card, kernels: Kernels) -> None:
    words = np.random.default_rng(0).integers(1 << 32, size=(2, 32), dtype=np.uint32)
    found = results(card, kernels("instructions", "exchanges"), Shape(threads=64), 8 * 64, words)
    lanes = np.arange(32)
    expected = [
        words[:, 5:6],
        words[:, lanes ^ 9],
        words[:, np.where(lanes < 3, lanes, lanes - 3)],
        ((words >> 1 & 1) << lanes).sum(axis=1, keepdims=True),
        words.max(axis=1, keepdims=True),
        np.array([[0], [1]]),
        np.array(1),
        np.array(0),
    ]
    np.testing.assert_array_equal(found.reshape(2, 32, 8), np.stack(np.broadcast_arrays(*expected), axis=2))


@simulated
@pytest.mark.parametrize("name", [*FAULTS, *EARLY_FAULTS])
def test_a_planted_fault_is_caught_in_every_order(
    card: Card, kernels: Kernels, name: str, capfd: Output, monkeypatch: pytest.MonkeyPatch
) -> None:
    function, words = kernels("faults", name), card.upload(np.zeros(1001, np.uint32))
    shape = Shape((2, 1, 1), 128, 4096, is_programmatic=name in EARLY_FAULTS)
    for seed in range(4):
        monkeypatch.setenv("SIMULATED_ORDER", str(seed))
        add(card, kernels, words, words)
        with failing(capfd, name, (FAULTS | EARLY_FAULTS)[name]):
            card.launch(function, shape, words, 1)
        card.launch(function, shape, words, 0)


@simulated
def test_a_fault_names_its_line(card: Card, kernels: Kernels, capfd: Output) -> None:
    lines = (SIMULATOR / "tests/faults.cu").read_text().splitlines()
    [number] = [at for at, line in enumerate(lines, 1) if "beyond_shared" in line]
    with failing(capfd, "beyond_shared", f"at faults.cu:{number}"):
        card.launch(kernels("faults", "beyond_shared"), Shape(shared_bytes=4096), 0, 1)


@simulated
def test_without_hooks_a_race_passes_and_a_wild_access_does_not(
    card: Card, compiler: Compiler, capfd: Output, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("SIMULATED_CHECKS", "0")
    module = card.get("cuModuleLoadData", compiler.compile(source("faults"), "90a"))
    shape, words = Shape(threads=128, shared_bytes=4096), card.upload(np.zeros(1000, np.uint32))
    card.launch(card.function(module, "read_after_write"), shape, words, 1)
    for name in ("beyond_shared", "beyond_global"):
        with failing(capfd, name, "outside all memory"):
            card.launch(card.function(module, name), shape, words + 96, 1)


@simulated
def test_what_no_running_kernel_writes_may_be_read_early(card: Card, kernels: Kernels) -> None:
    first, second = (card.upload(np.zeros(32, np.uint32)) for _ in range(2))
    add(card, kernels, first, first)
    card.call("cuStreamSynchronize", card.stream)
    add(card, kernels, first, second, is_programmatic=True)
    assert set(card.words(second, 32)) == {14}


@simulated
def test_the_seed_orders_blocks_and_warps(
    card: Card, kernels: Kernels, monkeypatch: pytest.MonkeyPatch
) -> None:
    def order(seed: int) -> NDArray[np.uint32]:
        monkeypatch.setenv("SIMULATED_ORDER", str(seed))
        return results(card, kernels("runtime", "take_tickets"), Shape((2, 3, 4), 1024), 1 + 24 * 32)[1:]

    first, second = order(1), order(2)
    assert sorted(first) == sorted(second) == list(range(24 * 32))
    assert (first == order(1)).all()
    assert (first // 32 != second // 32).any()
    assert (first % 32 != second % 32).any()


@simulated
def test_modules_are_built_at_once_and_kept_apart(card: Card, compiler: Compiler) -> None:
    def build(target: str) -> bytes:
        return compiler.compile('extern "C" __global__ void tell(int* out) { *out = __CUDA_ARCH__; }', target)

    def told(module: int) -> int:
        return int(results(card, card.function(module, "tell"), Shape(), 1)[0])

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(build, ["75", "90a", "120"]))
    first, second = (card.get("cuModuleLoadData", image) for image in images[:2])
    assert (told(first), told(second)) == (750, 900)
    card.call("cuModuleUnload", first)
    assert told(card.get("cuModuleLoadData", images[2])) == 1200


@simulated
def test_new_memory_is_poisoned(card: Card, kernels: Kernels) -> None:
    address = card.get("cuMemAlloc_v2", 20)
    assert address % 256 == 0
    assert set(card.words(address, 5)) == {POISON}
    assert set(results(card, kernels("runtime", "find_shared"), Shape((3, 1, 1), 32, 4), 3)) == {POISON}


@simulated
def test_a_launch_keeps_to_its_limits(card: Card, kernels: Kernels, capfd: Output) -> None:
    function, shape = kernels("runtime", "find_shared"), Shape(shared_bytes=(48 << 10) + 4)
    with failing(capfd, "find_shared", "more shared memory", INVALID_VALUE):
        results(card, function, shape, 1)
    with pytest.raises(CudaError, match=INVALID_VALUE):
        card.call("cuFuncSetAttribute", function, 8, (227 << 10) + 1)
    card.call("cuFuncSetAttribute", function, 8, 227 << 10)
    results(card, function, shape, 1)
    with failing(capfd, "add", "launch bounds", INVALID_VALUE):
        card.launch(kernels("runtime", "add"), Shape(threads=96), bytes(24))


@simulated
def test_reserved_addresses_trap_until_they_are_mapped(card: Card, kernels: Kernels, capfd: Output) -> None:
    start = card.get("cuMemAddressReserve", 2 * GRANULE, 0, 0, 0)
    astride = start + GRANULE - 64
    map_granule(card, start)
    with failing(capfd, "add", "outside all memory"):
        add(card, kernels, astride, astride)
    map_granule(card, start + GRANULE)
    add(card, kernels, start, astride)
    assert list(card.words(astride - 4, 33)) == [POISON] + 32 * [6]


@simulated
def test_a_card_cannot_reach_another(
    card: Card, kernels: Kernels, capfd: Output, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("SIMULATED_CARDS", "2")
    assert card.get("cuDeviceGetCount") == 2
    card.call("cuCtxSetCurrent", card.get("cuDevicePrimaryCtxRetain", 1))
    far = card.get("cuMemAlloc_v2", 128)
    card.call("cuCtxSetCurrent", card.get("cuDevicePrimaryCtxRetain", 0))
    with failing(capfd, "add", "on another card"):
        add(card, kernels, far, far)


@simulated
def test_a_graph_freezes_arguments_and_copies_at_its_launch(
    card: Card, kernels: Kernels, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    host, words = card.get("cuMemHostAlloc", 128, 0), card.get("cuMemAlloc_v2", 128)
    view = np.ctypeslib.as_array((ctypes.c_uint32 * 32).from_address(host))

    def step() -> None:
        card.call("cuMemcpyHtoDAsync_v2", words, host, 128, card.stream)
        add(card, kernels, words, words)
        add(card, kernels, words, words)
        card.call("cuMemcpyDtoHAsync_v2", host, words, 64, card.stream)

    graph = captured(card, step)
    view[:] = 100
    monkeypatch.setenv("SIMULATED_CALLS", str(tmp_path / "calls"))
    card.call("cuGraphLaunch", graph, card.stream)
    add(card, kernels, words, card.get("cuMemAlloc_v2", 128))
    assert list(view) == 16 * [114] + 16 * [100]
    assert (tmp_path / "calls").read_text() == "cuGraphLaunch 2 64\ncuMemAlloc_v2 128\ncuLaunchKernelEx add\n"


@simulated
def test_a_stale_graph_argument_is_caught(card: Card, kernels: Kernels, capfd: Output) -> None:
    allocated, mapped = card.get("cuMemAlloc_v2", 256), card.get("cuMemAddressReserve", GRANULE, 0, 0, 0)
    map_granule(card, mapped)
    graph = captured(card, lambda: add(card, kernels, allocated + 128, mapped))
    card.call("cuMemUnmap", mapped, GRANULE)
    with failing(capfd, "add", "a stale graph argument"):
        card.call("cuGraphLaunch", graph, card.stream)
    map_granule(card, mapped)
    card.call("cuGraphLaunch", graph, card.stream)
    card.call("cuMemFree_v2", allocated)
    card.get("cuMemAlloc_v2", 256)
    with failing(capfd, "add", "a stale graph argument"):
        card.call("cuGraphLaunch", graph, card.stream)


@simulated
def test_a_captured_copy_goes_stale_too(card: Card, capfd: Output) -> None:
    host, words = card.get("cuMemHostAlloc", 4, 0), card.get("cuMemAlloc_v2", 4)
    graph = captured(card, lambda: card.call("cuMemcpyDtoHAsync_v2", host, words, 4, card.stream))
    card.call("cuMemFreeHost", host)
    with failing(capfd, "cuMemcpyDtoHAsync_v2", "a stale graph argument"):
        card.call("cuGraphLaunch", graph, card.stream)


@simulated
def test_a_capture_forbids_allocating_and_synchronising(card: Card) -> None:
    for work in (lambda: card.get("cuMemAlloc_v2", 4), lambda: card.call("cuStreamSynchronize", card.stream)):
        with pytest.raises(CudaError, match=CAPTURE_SPOILT) as caught:
            captured(card, work)
        assert str(caught.value.__context__).endswith(": 900")
