"""What a case is, and the cases of the simple ops, each beside its function in PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from op_layouts import follow, random_views

RANDOM = torch.Generator().manual_seed(0)
# No length is a multiple of a vector or a tile.
SHAPE = (2, 3, 5, 37)
Function = Callable[..., Any]


class Whole(NamedTuple):
    """An operand that cannot be a view."""

    values: torch.Tensor
    role: str = "input"
    dtype: str = "F32"


class Case(NamedTuple):
    name: str
    operands: list[torch.Tensor | Whole]
    # Each takes the operands, and gives a tensor or a tuple of them.
    kvern: Function
    pytorch: Function
    # The highest order of gradients to compare.
    order: int = 2


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=RANDOM)


def positive(*shape: int) -> torch.Tensor:
    return normal(*shape).abs() + 0.1


def indices(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, generator=RANDOM)


def tied(*shape: int) -> torch.Tensor:
    """Whole numbers from -2 to 2, so that many are equal or zero."""
    return indices(5, *shape) - 2.0


def mask(*shape: int) -> torch.Tensor:
    """About half of each row is minus infinity, but never its last element."""
    hidden = (normal(*shape) > 0) & (torch.arange(shape[-1]) < shape[-1] - 1)
    return normal(*shape).masked_fill(hidden, -math.inf)


def op(name: str, *settings: object) -> Function:
    """Call kvern's function with the operands, followed by these arguments."""
    return lambda x, *others: getattr(x, name)(*others, *settings)


UNARY: dict[str, Function] = {
    **{name: getattr(torch, name) for name in ["abs", "sign", "floor", "neg", "detach", "erf", "exp", "log"]},
    **{name: getattr(torch, name) for name in ["sqrt", "rsqrt", "sin", "cos", "tanh", "sigmoid", "relu"]},
    **{name: getattr(functional, name) for name in ["softplus", "silu", "gelu"]},
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def unary() -> Iterator[Case]:
    for name, function in UNARY.items():
        ours, draw = (
            op("unary", f"UNARY_{name.upper()}"),
            positive if name in {"log", "sqrt", "rsqrt"} else normal,
        )
        yield Case(name, [draw(*SHAPE)], ours, function)
        # Near 0 the sigmoid's curvature is a difference of halves, which PyTorch's own floats lose too.
        order = 1 if name == "sigmoid" else 2
        yield Case(f"{name} of small numbers", [draw(3, 333) / 1000], ours, function, order)
        yield Case(f"{name} of large numbers", [draw(3, 333) * 20], ours, function)
        yield Case(f"{name} of whole numbers", [tied(3, 37)], ours, function, order=1)


def binary() -> Iterator[Case]:
    def ours(name: str) -> Function:
        return lambda a, b: a.binary(f"BINARY_{name.upper()}", b)

    for name in ["add", "sub", "mul", "div", "pow", "maximum", "minimum", "less", "greater", "equal"]:
        function = getattr(torch, "eq" if name == "equal" else name)
        first, second = positive if name == "pow" else normal, positive if name == "div" else normal
        for a, b in [(SHAPE, SHAPE), (SHAPE, (37,)), ((2, 1, 5, 1), (3, 1, 37)), ((1,), (5, 37))]:
            yield Case(f"{name} {a} {b}", [first(*a), second(*b)], ours(name), function)
        yield Case(f"{name} of whole numbers", [tied(*SHAPE), tied(*SHAPE)], ours(name), function, order=1)


def reductions() -> Iterator[Case]:
    for name, function in {
        "sum": torch.sum,
        "mean": torch.mean,
        "max": torch.amax,
        "min": torch.amin,
    }.items():
        kind = f"REDUCE_{name.upper()}"
        for axis in range(4):
            ours, theirs = op("reduce", kind, axis), partial(function, dim=axis, keepdim=True)
            yield Case(f"{name} on axis {axis}", [normal(*SHAPE)], ours, theirs)
            yield Case(f"{name} on axis {axis} with ties", [tied(*SHAPE)], ours, theirs)
        theirs = partial(function, dim=0, keepdim=True)
        yield Case(f"{name} of many", [positive(70001)], op("reduce", kind, 0), theirs)


def products() -> Iterator[Case]:
    for a, b in [
        ((1, 1), (1, 1)),
        ((1, 37), (37, 19)),
        ((67, 301), (301, 131)),
        (SHAPE, (37, 19)),
        (SHAPE, (2, 3, 37, 1)),
        ((2, 1, 5, 37), (3, 37, 19)),
        ((19, 5), SHAPE),
    ]:
        yield Case(f"matmul {a} {b}", [normal(*a), normal(*b)], op("matmul"), torch.matmul)
    for x in [(37,), (1, 37), (67, 301), SHAPE]:
        weight = normal(45, x[-1])
        yield Case(f"linear {x}", [normal(*x), weight], op("linear"), functional.linear)
        for name, dtype in {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}.items():
            packed = Whole(weight.to(dtype), "weight", name)
            yield Case(f"linear {x} by {name}", [normal(*x), packed], op("linear"), functional.linear)


def movement() -> Iterator[Case]:
    for seed in range(40):
        chain = partial(follow, steps=random_views(seed, [4, 3, 5, 6]))
        yield Case(f"views {seed}", [normal(4, 3, 5, 6)], chain, chain)
    for axis in range(4):
        operands = [normal(*SHAPE), normal(*SHAPE[:axis], 4, *SHAPE[axis + 1 :])]
        yield Case(
            f"concat on axis {axis}", operands, op("concat", axis), lambda *xs, a=axis: torch.cat(xs, a)
        )
        pad = partial(follow, steps=[("pad", axis, axis, 3 - axis, 1.5)])
        yield Case(f"pad on axis {axis}", [normal(*SHAPE)], pad, pad)
    for name, dtype in {"F16": torch.float16, "BF16": torch.bfloat16}.items():
        # A sum of gradients could fall on either side of a rounding, so only the first is compared.
        yield Case(
            f"cast to {name}", [normal(*SHAPE)], op("cast", name), lambda x, d=dtype: x.to(d).double(), 1
        )
        table = Whole(normal(7, 37).to(dtype), "weight", name)
        yield Case(f"gather from {name}", [table, indices(7, 2, 3, 5)], op("gather"), lambda x, at: x[at])


def ranked(x: torch.Tensor, k: int) -> tuple[torch.Tensor, ...]:
    """torch.topk leaves the order of equal elements open."""
    return tuple(part[..., :k] for part in x.sort(descending=True, stable=True))


SINGLES = [
    Case("copy", [normal(*SHAPE)], op("copy"), torch.clone),
    Case("copy of indices", [indices(1 << 30, *SHAPE)], op("copy"), torch.clone),
    Case("cast to I32", [normal(*SHAPE) * 9], op("cast", "I32"), lambda x: x.int()),
    Case("cast from I32", [indices(999, *SHAPE) - 500], op("cast", "F32"), lambda x: x.double()),
    Case("fill", [normal(*SHAPE)], op("fill", 2.5), lambda x: torch.full_like(x, 2.5)),
    Case("iota", [normal(1)], lambda x: x.graph.op("graph_iota", 37), lambda _: torch.arange(37)),
    Case("number", [normal(*SHAPE)], lambda x: x * x.graph.op("graph_number", 2.5), lambda x: x * 2.5),
    Case(
        "constant",
        [normal(5, 2)],
        lambda x: x * x.graph.op("graph_constant", [2.0, 3.0]),
        lambda x: x * torch.tensor([2, 3]),
    ),
    Case(
        "assign",
        [Whole(normal(*SHAPE), "variable"), normal(5, 1)],
        op("assign"),
        lambda s, x: x.expand_as(s),
        0,
    ),
    Case("scale", [normal(*SHAPE)], op("scale", -2.5), lambda x: x * -2.5),
    Case("clamp", [normal(*SHAPE)], op("clamp", -0.5, 1.0), lambda x: x.clamp(-0.5, 1)),
    Case("clamp at its bounds", [tied(*SHAPE)], op("clamp", -1.0, 1.0), lambda x: x.clamp(-1, 1)),
    Case(
        "select",
        [tied(3, 1, 37), normal(*SHAPE), normal(5, 1)],
        op("select"),
        lambda c, a, b: a.where(c != 0, b),
    ),
    Case(
        "gather",
        [normal(7, 37), indices(7, 2, 3, 5)],
        op("gather"),
        lambda x, at: functional.embedding(at, x),
    ),
    Case(
        "scatter_add",
        [normal(7, 37), indices(7, 2, 3, 5), normal(*SHAPE)],
        op("scatter_add"),
        lambda x, at, rows: x.index_add(0, at.flatten(), rows.flatten(0, 2)),
    ),
    Case("take", [normal(*SHAPE), indices(37, 2, 3, 5, 41)], op("take"), lambda x, at: x.gather(-1, at)),
    Case("sum_all", [positive(*SHAPE)], op("sum_all"), lambda x: x.sum()[None]),
    Case("mean_all", [positive(*SHAPE)], op("mean_all"), lambda x: x.mean()[None]),
    Case("argmax", [normal(*SHAPE)], op("argmax"), lambda x: x.argmax(-1, keepdim=True)),
    Case("argmax with ties", [tied(*SHAPE)], op("argmax"), lambda x: x.argmax(-1, keepdim=True)),
    Case("top_k", [normal(*SHAPE)], op("top_k", 5), lambda x: tuple(x.topk(5))),
    Case("top_k with ties", [tied(*SHAPE)], op("top_k", 37), partial(ranked, k=37)),
    Case(
        "overlapping views of one tensor",
        [normal(2, 3, 19, 19)],
        lambda x: x.slice(3, 0, 18) * x.transpose().slice(3, 1, 19) * x.slice(3, 4, 5),
        lambda x: x[..., :18] * x.mT[..., 1:] * x[..., 4:5],
    ),
]

CASES = [*unary(), *binary(), *reductions(), *products(), *movement(), *SINGLES]
