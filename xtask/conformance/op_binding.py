"""libkvern's graphs through ctypes. Types and constants are read from the header."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from programs import ROOT

HEADER = re.sub("//.*", "", (ROOT / "api/c/include/kvern.h").read_text())
CONSTANTS = {name: int(value) for name, value in re.findall(r"#define KVERN_(\w+) (-?\d+)", HEADER)}
# The type of each function's result, and then those of its parameters.
FUNCTIONS = {
    name: [result, *(re.sub(r"const |\s|\w+$", "", parameter) for parameter in parameters.split(","))]
    for result, name, parameters in re.findall(r"(?m)^(\w+) kvern_(\w+)\((.*?)\);", HEADER, re.DOTALL)
}
# Every other number is one of the header's constants.
NUMBERS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "int64_t": ctypes.c_int64,
    "kvern_dim": ctypes.c_int64,
    "kvern_tensor": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
}


class Input(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_uint32),
        ("data", ctypes.c_void_p),
        ("len", ctypes.c_size_t),
    )


class Optimizer(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("kind", ctypes.c_uint32),
        ("weight_decay", ctypes.c_float),
        ("momentum", ctypes.c_float),
        ("betas", ctypes.c_float * 2),
        ("epsilon", ctypes.c_float),
    )


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path))
        self.functions.kvern_last_error.restype = ctypes.c_char_p
        # The functions and constants that calls have named.
        self.used: set[str] = set()

    def call(self, name: str, *arguments: Any) -> int:  # noqa: ANN401
        """Call a function, which must succeed. A list stands for a pointer and a length."""
        result, *kinds = FUNCTIONS[name]
        passed: list[object] = []
        for argument in arguments:
            kind = kinds[len(passed)]
            if isinstance(argument, list):
                passed += [(NUMBERS[kind[:-1]] * len(argument))(*argument), ctypes.c_size_t(len(argument))]
            elif kind.endswith("*"):
                passed.append(argument.encode() if isinstance(argument, str) else argument)
            elif kind in NUMBERS:
                passed.append(NUMBERS[kind](argument))
            else:
                passed.append(ctypes.c_uint32(CONSTANTS[argument]))
                self.used.add(argument)
        assert len(passed) == len(kinds), f"kvern_{name} takes {kinds}"
        self.used.add(name)
        function = getattr(self.functions, f"kvern_{name}")
        function.restype = NUMBERS.get(result, ctypes.c_int)
        value = int(function(*passed))
        if result != "void" and (value != 0) == (result == "kvern_status"):
            raise RuntimeError(self.functions.kvern_last_error().decode())
        return value

    def new(self, kind: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(f"{kind}_new", *arguments, ctypes.byref(handle))
        return handle

    def device(self, instruction_set: str) -> ctypes.c_void_p:
        with patch.dict(os.environ, KVERN_CPU_ISA=instruction_set):
            return self.new("device", "cpu", 2)


class Tensor:
    """A tensor of a graph. `x.slice(0, 1, 2)` calls `kvern_slice(graph, x, 0, 1, 2)`."""

    def __init__(self, graph: "Graph", number: int) -> None:
        self.graph, self.number = graph, number

    def __index__(self) -> int:
        return self.number

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.graph.op, name, self)

    def __add__(self, other: "Tensor") -> "Tensor":
        return Tensor(self.graph, self.graph.call("binary", self, "BINARY_ADD", other))

    def __mul__(self, other: "Tensor") -> "Tensor":
        return Tensor(self.graph, self.graph.call("binary", self, "BINARY_MUL", other))

    @property
    def shape(self) -> list[int]:
        dims, rank = (ctypes.c_int64 * 6)(), ctypes.c_size_t()
        self.graph.call("tensor_shape", self, dims, len(dims), ctypes.byref(rank))
        return dims[: rank.value]

    @property
    def holds_indices(self) -> bool:
        dtype = ctypes.c_uint32()
        self.graph.call("tensor_dtype", self, ctypes.byref(dtype))
        return dtype.value == CONSTANTS["I32"]

    def gradients(self, sources: list["Tensor"]) -> list["Tensor"]:
        found = (ctypes.c_uint64 * len(sources))()
        self.graph.call("gradients", self, sources, found)
        return [Tensor(self.graph, number) for number in found]


class Graph:
    """A graph, with the values of what it declares."""

    def __init__(self, library: Library) -> None:
        self.library, self.handle, self.weights = library, library.new("graph"), library.new("weights")
        self.inputs: dict[str, torch.Tensor] = {}
        self.outputs: dict[str, torch.Tensor] = {}

    def call(self, name: str, *arguments: object) -> int:
        return self.library.call(name, self.handle, *arguments)

    def op(self, name: str, *arguments: object) -> Any:  # noqa: ANN401
        """The tensor that a function makes, or the two."""
        if FUNCTIONS[name][-1] != "kvern_tensor*":
            return Tensor(self, self.call(name, *arguments))
        second = ctypes.c_uint64()
        return Tensor(self, self.call(name, *arguments, ctypes.byref(second))), Tensor(self, second.value)

    def declare(self, name: str, values: torch.Tensor, role: str = "input", dtype: str = "F32") -> Tensor:
        shape, is_float = list(values.shape), values.is_floating_point()
        data = values.to(torch.float32 if is_float else torch.int32).contiguous()
        if role == "input":
            self.inputs[name] = data
        else:
            call = self.library.call
            call("weights_insert", self.weights, name, "F32", shape, address(data), data.nbytes)
            call("weights_convert", self.weights, name, dtype)
        typed = [dtype if is_float else "I32"] if role in {"input", "weight"} else []
        return Tensor(self, self.call(f"graph_{role}", name, *typed, shape))

    def output(self, name: str, tensor: Tensor) -> None:
        dtype = torch.int32 if tensor.holds_indices else torch.float32
        self.outputs[name] = torch.empty(tensor.shape, dtype=dtype)
        self.call("graph_output", name, tensor.named(name))

    @contextmanager
    def session(self, device: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        session = self.library.new("session", device, self.handle, self.weights)
        yield session
        self.library.call("session_free", session)

    def run(self, session: ctypes.c_void_p) -> dict[str, torch.Tensor]:
        inputs = [
            Input(name.encode(), CONSTANTS["F32" if x.is_floating_point() else "I32"], address(x), x.numel())
            for name, x in self.inputs.items()
        ]
        self.library.call("session_run", session, None, 0, (Input * len(inputs))(*inputs), len(inputs))
        for name, x in self.outputs.items():
            read = "session_output" if x.is_floating_point() else "session_output_indices"
            self.library.call(read, session, name, address(x), x.numel(), None)
        return self.outputs


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
