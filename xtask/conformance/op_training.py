"""Trains a small convolutional network with kvern's optimizers and with torch.optim's, side by side."""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from op_binding import Graph, Library, Optimizer, Tensor, address
from op_cases import indices, normal

PARAMETERS = {
    "filters": normal(5, 2, 3, 3) / 4,
    "gain": normal(45),
    "matrix": normal(7, 45) / 7,
    "bias": normal(7),
}
BATCHES = [{"images": normal(19, 2, 5, 5), "labels": indices(7, 19).int()} for _ in range(8)]


class Training(NamedTuple):
    kind: str
    # By torch.optim's names. Any that is left out must have the same default in both.
    settings: dict[str, Any]
    # Whether the gradients' norm is held to 1, so that they are taken and applied separately.
    clipped: bool = False


TRAININGS = [
    Training("SGD", {}),
    Training("SGD", {"momentum": 0.9}),
    Training("SGD", {"weight_decay": 0.1}),
    Training("SGD", {"momentum": 0.8, "weight_decay": 0.1}, clipped=True),
    Training("AdamW", {}),
    Training("AdamW", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5}),
    Training("AdamW", {"weight_decay": 0.0}, clipped=True),
]


def build(library: Library, training: Training) -> Graph:
    graph, optimizer = Graph(library), Optimizer()
    filters, gain, matrix, bias = (graph.declare(name, x, "parameter") for name, x in PARAMETERS.items())
    images, labels = (graph.declare(name, x) for name, x in BATCHES[0].items())
    hidden = images.conv2d(filters, None, 1).unary("UNARY_GELU").reshape([19, 45]).rms_norm(gain, 1e-5)
    loss = (hidden.linear(matrix) + bias).cross_entropy(labels).mean_all()
    graph.output("loss", loss)

    pointer, rate = ctypes.byref(optimizer), graph.declare("rate", torch.zeros(1))
    library.call("optimizer_init", pointer, ctypes.sizeof(optimizer), f"OPTIMIZER_{training.kind.upper()}")
    for name, value in training.settings.items():
        setattr(optimizer, "epsilon" if name == "eps" else name, value)
    if not training.clipped:
        graph.call("minimize", pointer, loss, rate)
        return graph

    parameters = (ctypes.c_uint64 * len(PARAMETERS))()
    graph.call("graph_parameters", parameters, len(parameters), None)
    gradients = loss.gradients(list(parameters))
    squares = sum(((x * x).sum_all() for x in gradients), graph.op("graph_number", 0.0))
    shrink = squares.unary("UNARY_RSQRT").clamp(0.0, 1.0)
    graph.call("apply_gradients", pointer, parameters, [x * shrink for x in gradients], rate)
    graph.output("bias", Tensor(graph, parameters[-1]))
    return graph


def train(
    library: Library, device: ctypes.c_void_p, training: Training
) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    """After each step, the loss and the parameters: a name, kvern's values and PyTorch's."""
    graph, theirs = (
        build(library, training),
        {name: x.double().requires_grad_() for name, x in PARAMETERS.items()},
    )
    filters, gain, matrix, bias = theirs.values()
    optimizer = getattr(torch.optim, training.kind)(theirs.values(), **training.settings)
    with graph.session(device) as session:
        for step, batch in enumerate(BATCHES):
            rate = optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            hidden = functional.gelu(functional.conv2d(batch["images"].double(), filters)).flatten(1)
            logits = functional.linear(functional.rms_norm(hidden, [45], gain, 1e-5), matrix, bias)
            loss = functional.cross_entropy(logits, batch["labels"].long())
            optimizer.zero_grad()
            loss.backward()
            if training.clipped:
                torch.nn.utils.clip_grad_norm_(theirs.values(), 1)
            optimizer.step()

            graph.inputs.update(batch, rate=torch.tensor([rate]))
            for name, actual in graph.run(session).items():
                yield f"output {name} of step {step}", actual, theirs.get(name, loss[None])
            for name, expected in theirs.items():
                actual = torch.empty(expected.shape)
                library.call("session_state", session, name, address(actual), actual.numel(), None)
                yield f"{name} after step {step}", actual, expected
