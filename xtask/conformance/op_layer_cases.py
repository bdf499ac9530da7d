"""The layers of networks, beside PyTorch's functions or else transformers' code and compositions."""

import math
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional
from transformers.models.gemma2 import modeling_gemma2
from transformers.models.gpt_neox import modeling_gpt_neox
from transformers.models.gpt_oss import modeling_gpt_oss
from transformers.models.gptj import modeling_gptj
from transformers.models.qwen3_next import modeling_qwen3_next

from op_binding import CONSTANTS, Tensor
from op_cases import RANDOM, SHAPE, UNARY, Case, Function, Whole, indices, mask, normal, op, positive

NONE, EMPTY = CONSTANTS["SLOT_NONE"], CONSTANTS["SLOT_EMPTY"]
# Sequences of recurrent rows: the slot that each loads, and the slot that each of its rows saves to.
SEQUENCES = [(2, [NONE] * 6 + [2]), (EMPTY, [NONE, 0] + [NONE] * 34 + [4]), (1, [3]), (1, [NONE, NONE])]
SLOTS = torch.tensor(
    [[NONE if i else load, save] for load, saves in SEQUENCES for i, save in enumerate(saves)]
)


def rows() -> Iterator[Case]:
    for shape in [SHAPE, (3, 1001)]:
        x, vector = partial(normal, *shape), partial(normal, shape[-1])
        for label, scale in {"": 1, " of small numbers": 0.003}.items():
            yield Case(f"rms_norm {shape}{label}", [x() * scale, vector()], op("rms_norm", 1e-5), rms_norm)
            operands = [(x() + 2) * scale, vector(), vector()]
            yield Case(f"layer_norm {shape}{label}", operands, op("layer_norm", 1e-5), layer_norm)
        for label, logits in {
            "": x(),
            " of large numbers": x() * 3 + 200,
            " with a mask": mask(*shape),
        }.items():
            yield Case(f"softmax {shape}{label}", [logits], op("softmax"), lambda x: x.softmax(-1))
            labels = (logits.isfinite() * positive(*shape)).argmax(-1)
            yield Case(f"cross_entropy {shape}{label}", [logits, labels], op("cross_entropy"), cross_entropy)
    for name in ["silu", "gelu", "gelu_tanh", "relu", "sigmoid"]:
        ours, operands = op("glu", f"UNARY_{name.upper()}"), [normal(*SHAPE), normal(3, 1, 37)]
        yield Case(f"glu with {name}", operands, ours, lambda gate, up, f=UNARY[name]: f(gate) * up)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-5)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, 1e-5)


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.movedim(-1, 1), labels, reduction="none")


def rope(pairing: str, x: torch.Tensor, positions: torch.Tensor, frequencies: torch.Tensor) -> torch.Tensor:
    # transformers, too, rounds the angles to single precision.
    angles, turned = (positions[None, :, None] * frequencies).float().double(), 2 * len(frequencies)
    cos, sin = angles.cos() * 1.25, angles.sin() * 1.25
    if pairing == "HALVES":
        return modeling_gpt_neox.apply_rotary_pos_emb(x[None], x[None], cos.tile(2), sin.tile(2), 2)[0][0]
    return torch.cat(
        [modeling_gptj.apply_rotary_pos_emb(x[None, ..., :turned], sin, cos)[0], x[..., turned:]], -1
    )


def route(logits: torch.Tensor, *, normalized: bool) -> tuple[torch.Tensor, torch.Tensor]:
    weights, experts = logits.softmax(-1).topk(4)
    return weights / weights.sum(-1, keepdim=True) if normalized else weights, experts


def expert_linear(x: torch.Tensor, weights: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
    return (weights[experts] @ x[..., None])[..., 0]


def positions_and_experts() -> Iterator[Case]:
    for pairing in ["ADJACENT", "HALVES"]:
        for pairs in [19, 5]:
            operands = [normal(7, 3, 38), indices(5000, 7), 10000 ** -(torch.arange(pairs) / pairs)]
            ours = op("rope", 1.25, f"PAIRING_{pairing}")
            yield Case(f"rope of {pairs} pairs, {pairing}", operands, ours, partial(rope, pairing))
    for normalized in [False, True]:
        ours, theirs = op("route", 4, normalized), partial(route, normalized=normalized)
        yield Case(f"route, normalized {normalized}", [normal(*SHAPE)], ours, theirs)
    for name, dtype in {"F32": torch.float32, "F16": torch.float16}.items():
        for tokens, inputs in [(1, 1), (23, 1), (23, 3)]:
            weights = Whole(normal(5, 45, 37).to(dtype), "weight", name)
            operands = [normal(tokens, inputs, 37), weights, indices(5, tokens, 3)]
            yield Case(
                f"expert_linear {tokens, inputs} by {name}", operands, op("expert_linear"), expert_linear, 0
            )


def attention() -> Iterator[Case]:
    theirs = partial(functional.scaled_dot_product_attention, scale=0.25, enable_gqa=True)
    for batch, heads, kv_heads in [((2,), 3, 3), ((2,), 6, 2), ((), 4, 1), ((2, 3), 4, 2)]:
        q, k, v = (
            normal(*batch, heads, 5, 19),
            normal(*batch, kv_heads, 37, 19),
            normal(*batch, kv_heads, 37, 7),
        )
        label = f"attention {batch} of {heads} heads over {kv_heads}"
        yield Case(label, [q, k, v], op("attention", 0, 0.25), theirs)
        yield Case(f"{label} with a mask", [q, k, v, mask(5, 37)], op("attention", 0.25), theirs)
        yield Case(
            f"{label} with a mask a head", [q, k, v, mask(heads, 5, 37)], op("attention", 0.25), theirs
        )
    yield Case(
        "causal attention",
        [normal(2, 6, 37, 19), normal(2, 2, 37, 19), normal(2, 2, 37, 7)],
        lambda q, k, v: q.attention(k, v, q.graph.op("graph_causal_mask", 37), 0.25),
        partial(theirs, is_causal=True),
    )


def paged_attention(name: str, dtype: torch.dtype, soft_cap: float, *, with_sinks: bool) -> Case:
    """Two sequences of 300 positions, scattered over the pages, of which each row sees a part."""
    table = torch.randperm(23, generator=RANDOM)[:20].reshape(2, 10)
    slots = (table[:, :, None] * 32 + torch.arange(32)).flatten(1)[:, :300].flatten()
    spans = [(0, 0, 1), (1, 0, 300), (0, 45, 290), (0, 256, 257), *((1, 0, end) for end in range(250, 269))]
    visible = torch.full((len(spans), 2, 300), -math.inf)
    for row, (sequence, start, end) in enumerate(spans):
        visible[row, sequence, start:end] = 0

    def ours(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, slots: Tensor, *page_map: Tensor) -> object:
        pages = [
            q.graph.op("graph_pages", label, name, 23, 2, 32, x.shape[2]).write_rows(x, slots)
            for label, x in {"keys": k, "values": v}.items()
        ]
        return q.paged_attention(*pages, *page_map, 0.25, soft_cap, sinks if with_sinks else 0)

    def theirs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sinks: torch.Tensor, *_: object) -> object:
        q, k, v = (x.transpose(0, 1)[None] for x in [q, k.to(dtype).double(), v.to(dtype).double()])
        module = SimpleNamespace(num_key_value_groups=3, sinks=sinks, training=False)
        if not with_sinks:
            attend = partial(modeling_gemma2.eager_attention_forward, softcap=soft_cap or None)
            return attend(module, q, k, v, visible.flatten(1), scaling=0.25)[0][0]
        # No model has both, so the change that a cap makes to each score is added to the mask.
        scores = q @ k.repeat_interleave(3, 1).mT * 0.25
        bias = visible.flatten(1) + ((scores / soft_cap).tanh() * soft_cap - scores if soft_cap else 0)
        return modeling_gpt_oss.eager_attention_forward(module, q, k, v, bias, scaling=0.25)[0][0]

    operands = [normal(len(spans), 6, 37), normal(600, 2, 37), normal(600, 2, 19), normal(6) + 3]
    operands += map(Whole, [slots, torch.tensor(spans), table])
    return Case(f"paged_attention in {name}, cap {soft_cap}, sinks {with_sinks}", operands, ours, theirs, 0)


def recurrent(run: Function) -> Function:
    """Apply to each of SEQUENCES a function from a state and a range of rows to results and a state."""

    def in_slots(*arguments: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        *operands, states, _ = arguments
        results, saved, start = [], states.clone(), 0
        for load, saves in SEQUENCES:
            state = states[0] * 0 if load == EMPTY else states[load]
            results.append(run(state, slice(start, start + len(saves)), *operands)[0])
            for end, save in enumerate(saves, start + 1):
                if save != NONE:
                    saved[save] = run(state, slice(start, end), *operands)[1]
            start += len(saves)
        return torch.cat(results), saved

    return in_slots


def causal_conv(history: torch.Tensor, span: slice, x: torch.Tensor, weight: torch.Tensor) -> object:
    seen = torch.cat([history, x[span]])
    return functional.conv1d(seen.T, weight[:, None], groups=len(weight)).T, seen[-len(history) :]


def delta_rule(memory: torch.Tensor, span: slice, *operands: torch.Tensor) -> object:
    q, *others = (x[None, span] for x in operands)
    # This function scales the queries itself, and computes in single precision.
    rule = modeling_qwen3_next.torch_recurrent_gated_delta_rule
    result, after = rule(q * q.shape[-1] ** 0.5, *others, initial_state=memory[None], output_final_state=True)
    return result[0], after[0]


def sequences() -> Iterator[Case]:
    for name, dtype in {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}.items():
        for soft_cap in [0.0, 2.0]:
            yield from (paged_attention(name, dtype, soft_cap, with_sinks=sinks) for sinks in [False, True])
    n = len(SLOTS)
    for taps in [2, 4]:
        operands = [normal(n, 37), normal(37, taps), Whole(normal(5, taps - 1, 37), "variable"), Whole(SLOTS)]
        yield Case(f"causal_conv of {taps} taps", operands, op("causal_conv"), recurrent(causal_conv), 0)
    for key_heads in [6, 2]:
        q, k = (functional.normalize(normal(n, key_heads, 19), dim=-1) for _ in "qk")
        operands = [q, k, normal(n, 6, 37), -positive(n, 6) / 9, normal(n, 6).sigmoid()]
        operands += [Whole(normal(5, 6, 19, 37), "variable"), Whole(SLOTS)]
        yield Case(
            f"delta_rule of {key_heads} key heads", operands, op("delta_rule"), recurrent(delta_rule), 0
        )


CASES = [*rows(), *positions_and_experts(), *attention(), *sequences()]
