"""Every op, gradient and optimizer of the C library agrees with PyTorch in double precision.

For each element, |kvern - PyTorch| <= 1e-4 * |PyTorch| + 1e-6 * the largest finite |PyTorch| in its tensor.
The floor is for sums that nearly cancel, which single precision cannot give to four digits. Indices,
infinities and NaN must be the same.

Each case runs in every layout, on every instruction set that the machine has. What is compared is its
results, the gradients of a random weighted sum of them, and the gradients of such a sum of those gradients.
"""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

import op_cases
import op_layer_cases
import op_spatial_cases
import op_training
from op_binding import CONSTANTS, FUNCTIONS, Graph, Library, Tensor
from op_cases import Case, Whole
from op_layouts import LAYOUTS, Layout, follow

CASES = op_cases.CASES + op_spatial_cases.CASES + op_layer_cases.CASES
Devices = dict[str, ctypes.c_void_p]


@pytest.fixture(scope="module")
def library(libkvern: Path) -> Library:
    return Library(libkvern / "lib/libkvern.so")


@pytest.fixture(scope="module")
def devices(library: Library) -> Devices:
    with pytest.raises(RuntimeError, match=r"this processor runs .*portable") as refusal:
        library.device("none")
    return {name: library.device(name) for name in str(refusal.value).split(" runs ")[1].split(", ")}


def assert_close(actual: torch.Tensor, expected: torch.Tensor, where: str) -> None:
    expected = expected.detach().double()
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    rtol, atol = (1e-4, 1e-6 * scale) if actual.is_floating_point() else (0, 0)
    torch.testing.assert_close(
        actual.double(), expected, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text: f"{where}: {text}"
    )


def build(
    library: Library, case: Case, layout: Callable[..., Layout]
) -> tuple[Graph, dict[str, torch.Tensor]]:
    """A case's graph, and what PyTorch gives for each of its outputs."""
    graph, expected, random = Graph(library), {}, torch.Generator().manual_seed(0)
    sources: dict[str, tuple[Tensor, torch.Tensor]] = {}

    def declare(name: str, values: torch.Tensor, *how: str) -> tuple[Tensor, torch.Tensor]:
        ours = graph.declare(name, values, *how)
        if not values.is_floating_point():
            return ours, values
        return sources.setdefault(name, (ours, values.double().requires_grad_()))

    operands = []
    for index, operand in enumerate(case.operands):
        if isinstance(operand, Whole):
            operands.append(declare(f"operand {index}", *operand))
        else:
            stored, view, _ = layout(operand)
            ours, theirs = declare(f"operand {index}", stored)
            operands.append((follow(ours, view), follow(theirs, view)))
    ours, theirs = case.kvern(*(pair[0] for pair in operands)), case.pytorch(*(pair[1] for pair in operands))
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    results = {f"result {index}": pair for index, pair in enumerate(pairs)}

    for order in range(case.order + 1):
        for name, (ours, theirs) in results.items():
            graph.output(name, ours)
            expected[name] = theirs
        if order == case.order:
            break
        our_loss, their_loss = graph.op("graph_number", 0.0), torch.zeros(1, requires_grad=True)
        for name, (ours, theirs) in results.items():
            path = () if order else layout(theirs.detach().double()).path
            seen = follow(theirs, path)
            our_weights, their_weights = declare(
                f"weights of {name}", torch.randn(seen.shape, generator=random)
            )
            our_loss += (follow(ours, path) * our_weights).sum_all()
            their_loss = their_loss + (seen * their_weights).sum()
        # The newest weights are left out, as their gradients are the results again.
        names = list(sources)[: -len(results)]
        if not names:
            break
        ours = our_loss.gradients([sources[name][0] for name in names])
        leaves = [sources[name][1] for name in names]
        theirs = torch.autograd.grad(their_loss, leaves, create_graph=True, materialize_grads=True)
        results = {f"gradient {order + 1} of {name}": (ours[i], theirs[i]) for i, name in enumerate(names)}
    return graph, expected


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_op(library: Library, devices: Devices, case: Case) -> None:
    for layout in LAYOUTS:
        graph, expected = build(library, case, layout)
        # The numeric checks must raise no false alarm, with masks or anything else.
        checked = layout is Layout and all(x.isfinite().all() for x in expected.values())
        for instruction_set, device in devices.items():
            with graph.session(device) as session:
                library.call("session_check_numbers", session, checked)
                for name, actual in graph.run(session).items():
                    assert_close(actual, expected[name], f"{name}, {layout.__name__}, {instruction_set}")


@pytest.mark.parametrize("training", op_training.TRAININGS, ids=str)
def test_optimizer(library: Library, devices: Devices, training: op_training.Training) -> None:
    for instruction_set, device in devices.items():
        for name, actual, expected in op_training.train(library, device, training):
            assert_close(actual, expected, f"{name}, {instruction_set}")


def test_the_cases_use_every_op_in_the_header(library: Library, devices: Devices) -> None:
    library.used = {"SLOT_NONE", "SLOT_EMPTY"}
    for case in CASES:
        build(library, case._replace(order=0), Layout)
    for training in op_training.TRAININGS:
        next(op_training.train(library, devices["portable"], training))
    functions = {name for name, (_, first, *_) in FUNCTIONS.items() if first == "kvern_graph*"}
    # Quantised types are judged by the gguf package, and counts by whole models.
    others = r"ROLE_|FINISH_|EVENT_|GRAMMAR_|POOLING_|TOOL_CHOICE_|I?Q\d|MXFP4|NVFP4|F8_"
    kinds = {name for name in CONSTANTS if not re.match(others, name)}
    assert (functions | kinds) - library.used == {"graph_count", "graph_multiple", "graph_free"}
