"""Convolutions, pools and the windows that they are made of, beside PyTorch's."""

import ctypes
from collections.abc import Iterator
from functools import partial

import torch
from torch.nn import functional

from op_cases import Case, normal, op, tied

PLANES = (2, 6, 11, 19)
Pair = tuple[int, int]


def windows(size: Pair, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Iterator[Case]:
    label, sliding = (
        f"{size} {stride} {padding} {dilation}",
        (ctypes.c_size_t * 6)(*stride, *padding, *dilation),
    )
    along = (stride[1], padding[1], dilation[1], groups)

    def max_pool(x: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(x, size, stride, padding, dilation)

    def average_pool(x: torch.Tensor) -> torch.Tensor:
        # PyTorch's has no dilation.
        return (
            functional.avg_pool2d(x, size, stride, padding) if dilation == (1, 1) else unfold(x).mean((2, 3))
        )

    def unfold(x: torch.Tensor) -> torch.Tensor:
        patches = functional.unfold(x, size, dilation, padding, stride)
        return patches.reshape(*PLANES[:2], *size, *max_pool(x).shape[2:])

    def fold(patches: torch.Tensor) -> torch.Tensor:
        return functional.fold(patches.flatten(4).flatten(1, 3), PLANES[2:], size, dilation, padding, stride)

    x, weight = normal(*PLANES), normal(18, PLANES[1] // groups, *size)
    conv2d = partial(functional.conv2d, stride=stride, padding=padding, dilation=dilation, groups=groups)
    yield Case(f"conv2d {label} in {groups}", [x, weight], op("conv2d", sliding, groups), conv2d)
    lines = [x[:, :, 0], weight[:, :, 0]]
    yield Case(
        f"conv1d {along}", lines, op("conv1d", *along), lambda x, w: functional.conv1d(x, w, None, *along)
    )
    yield Case(f"im2col {label}", [x], op("im2col", *size, sliding), unfold)
    yield Case(f"col2im {label}", [normal(*unfold(x).shape)], op("col2im", *PLANES[2:], sliding), fold)
    yield Case(f"average_pool {label}", [x], op("pool", "POOL_AVERAGE", *size, sliding), average_pool)
    for kind, planes in {"below zero": x - 3, "with ties": tied(*PLANES)}.items():
        yield Case(f"max_pool {label} {kind}", [planes], op("pool", "POOL_MAX", *size, sliding), max_pool)


CASES = [
    *windows((3, 3), (1, 1), (0, 0), (1, 1), groups=1),
    *windows((1, 1), (1, 1), (0, 0), (1, 1), groups=2),
    *windows((2, 2), (2, 2), (0, 0), (1, 1), groups=3),
    *windows((3, 5), (2, 3), (1, 2), (1, 1), groups=6),
    *windows((2, 3), (1, 2), (1, 1), (3, 2), groups=2),
]
