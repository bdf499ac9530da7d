"""Views that kvern and PyTorch both follow, and the layouts in which each case gets its operands."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from op_binding import Tensor

# A function of kvern's, and the arguments after its tensor.
Step = tuple[Any, ...]

IN_PYTORCH: dict[str, Callable[..., torch.Tensor]] = {
    "broadcast": torch.broadcast_to,
    "permute": torch.permute,
    "reshape": torch.reshape,
    "squeeze": torch.squeeze,
    "unsqueeze": torch.unsqueeze,
    "transpose": lambda x: x.mT,
    "slice": lambda x, axis, start, end: x.narrow(axis, start, end - start),
    "reduce": lambda x, _sum, axis: x.sum(axis, keepdim=True),
    "pad": lambda x, axis, before, after, value: functional.pad(
        x, [0, 0] * (x.dim() - 1 - axis) + [before, after], value=value
    ),
}


def follow(x: torch.Tensor, steps: Sequence[Step]) -> torch.Tensor:
    """Take the same steps from a tensor of either library."""
    for name, *arguments in steps:
        x = getattr(x, name)(*arguments) if isinstance(x, Tensor) else IN_PYTORCH[name](x, *arguments)
    return x


class Layout(NamedTuple):
    # What to give kvern, and the view of that which is the operand.
    stored: torch.Tensor
    view: Sequence[Step] = ()
    # The way from a result of this shape to the loss, by which its gradient comes back in this layout.
    path: Sequence[Step] = ()


def sliced(x: torch.Tensor) -> Layout:
    """The middle of a larger tensor, whose margins spoil any result that reads them."""
    stored = functional.pad(x, [1, 2] * x.dim(), value=math.nan if x.is_floating_point() else -1)
    view = [("slice", axis, 1, 1 + length) for axis, length in enumerate(x.shape)]
    return Layout(stored, view, [("pad", axis, 1, 2, 0.0) for axis in range(x.dim())])


def permuted(x: torch.Tensor) -> Layout:
    reverse = [("permute", list(reversed(range(x.dim()))))]
    return Layout(follow(x, reverse), reverse, reverse)


def permuted_slice(x: torch.Tensor) -> Layout:
    order = [*range(1, x.dim()), 0]
    stored, view, path = sliced(x.permute(order))
    return Layout(
        stored, [*view, ("permute", [x.dim() - 1, *range(x.dim() - 1)])], [("permute", order), *path]
    )


def reshaped_slice(x: torch.Tensor) -> Layout:
    stored, view, path = sliced(x.flatten())
    return Layout(stored, [*view, ("reshape", list(x.shape))], [("reshape", [x.numel()]), *path])


def broadcast(x: torch.Tensor) -> Layout:
    return Layout(x[:1], [("broadcast", list(x.shape))], [("reduce", "REDUCE_SUM", 0)])


LAYOUTS: list[Callable[[torch.Tensor], Layout]] = [
    Layout,
    sliced,
    permuted,
    permuted_slice,
    reshaped_slice,
    broadcast,
]


def random_views(seed: int, shape: list[int]) -> list[Step]:
    """A chain of six views that a tensor of this shape can follow."""
    choose, steps = random.Random(seed), list[Step]()
    while len(steps) < 6:
        rank, size = len(shape), math.prod(shape)
        axis = choose.randrange(rank)
        part = choose.choice([part for part in range(1, size + 1) if size % part == 0])
        choices: list[Step] = [
            ("permute", choose.sample(range(rank), rank)),
            ("slice", axis, *sorted(choose.sample(range(shape[axis] + 1), 2))),
            ("slice", 0, shape[0] // 3, shape[0]),
            ("reshape", [part, size // part]),
            ("reshape", [math.prod(shape[:axis]), *shape[axis:]] if rank < 6 else [size]),
            ("broadcast", [3 if length == 1 else length for length in shape]),
        ]
        choices += [("unsqueeze", axis)] * (rank < 6) + [("transpose",)] * (rank > 1)
        choices += [("squeeze", axis)] * (rank > 1 and shape[axis] == 1)
        steps.append(choose.choice(choices))
        shape = list(follow(torch.empty(shape), steps[-1:]).shape)
    return steps
