#!/usr/bin/env python3
"""Write a mixture of experts or a gated-delta model with random weights in Q4_K_M.

    synth_qwen.py qwen3moe experts.gguf    # 10 layers, each using 8 of 64 experts
    synth_qwen.py qwen35 delta.gguf        # The shape of Qwen3.5-0.8B
    synth_qwen.py qwen35-4b mtp.gguf       # The shape of Qwen3.5-4B, with its MTP head

Norms are small, so a token's embedding outweighs what the layers add, and tokens spread over all experts.
A greedy answer therefore repeats one token. The head guesses just that, so all its drafts are accepted.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType as T
from gguf import GGUFWriter

from synth_gguf import add_vocabulary, finish, random_matrix

WIDTH = 1024


@dataclass(frozen=True)
class DeltaShape:
    width: int
    layers: int
    heads: int
    kv_heads: int
    value_heads: int
    ffn: int
    has_mtp: bool


QWEN_35_SMALL = DeltaShape(WIDTH, 24, 8, 2, 16, 3584, has_mtp=False)
QWEN_35_4B = DeltaShape(2560, 32, 16, 4, 32, 9216, has_mtp=True)


class Model(GGUFWriter):
    def __init__(
        self, path: str, architecture: str, layers: int, vocabulary: int, width: int = WIDTH
    ) -> None:
        super().__init__(path, architecture)
        self.rng = np.random.default_rng(0)
        self.layers, self.width = layers, width
        self.add_context_length(32768)
        self.add_embedding_length(width)
        self.add_block_count(layers)
        self.add_layer_norm_rms_eps(1e-6)
        self.add_rope_freq_base(1e6)
        add_vocabulary(self, vocabulary)
        self.matrix("token_embd", vocabulary, width, kind=T.Q6_K)
        self.norm("output_norm")

    def matrix(self, name: str, *shape: int, kind: T = T.Q4_K) -> None:
        rows = random_matrix(self.rng, int(np.prod(shape[:-1])), shape[-1], kind)
        self.add_tensor(f"{name}.weight", rows.reshape(*shape[:-1], -1), raw_dtype=kind)

    def floats(self, name: str, *shape: int, deviation: float) -> None:
        self.add_tensor(name, self.rng.standard_normal(shape, np.float32) * deviation)

    def norm(self, name: str, width: int | None = None, gain: float = 0.02) -> None:
        self.add_tensor(f"{name}.weight", np.full(width or self.width, gain, np.float32))

    def identity(self, name: str, rows: int, columns: int) -> None:
        """In Q4_K, whose block is two scales, 12 bytes of sub-scales and minimums, and 128 of nibbles."""
        blocks, row = np.zeros((rows, columns // 256, 144), np.uint8), np.arange(rows)
        blocks[..., :2] = np.ones(1, np.float16).view(np.uint8)
        blocks[..., 4:16] = [1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1]
        blocks[row, row // 256, 16 + row % 256 // 64 * 32 + row % 32] = 1 << (row % 64 // 32 * 4)
        self.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=T.Q4_K)

    def sensitive(self, layer: int) -> T:
        eighth = self.layers // 8
        wider = layer < eighth or layer >= 7 * self.layers // 8 or (layer - eighth) % 3 == 2
        return T.Q6_K if wider else T.Q4_K

    def heads(self, heads: int, kv_heads: int, head: int) -> None:
        self.add_head_count(heads)
        self.add_head_count_kv(kv_heads)
        self.add_key_length(head)
        self.add_value_length(head)

    def attention(self, i: int, heads: int, kv_heads: int, head: int, *, gated: bool) -> None:
        self.matrix(f"blk.{i}.attn_q", heads * head * (2 if gated else 1), self.width)
        self.matrix(f"blk.{i}.attn_k", kv_heads * head, self.width)
        self.matrix(f"blk.{i}.attn_v", kv_heads * head, self.width, kind=self.sensitive(i))
        self.matrix(f"blk.{i}.attn_output", self.width, heads * head)
        self.norm(f"blk.{i}.attn_q_norm", head)
        self.norm(f"blk.{i}.attn_k_norm", head)


def mixture(path: str) -> Model:
    model = Model(path, "qwen3moe", layers=10, vocabulary=49152)
    heads, experts, used, ffn = (16, 4, 64), 64, 8, 512
    model.heads(*heads)
    model.add_feed_forward_length(used * ffn)
    model.add_expert_count(experts)
    model.add_expert_used_count(used)
    model.add_expert_feed_forward_length(ffn)
    for i in range(model.layers):
        model.norm(f"blk.{i}.attn_norm")
        model.attention(i, *heads, gated=False)
        model.norm(f"blk.{i}.ffn_norm")
        model.floats(f"blk.{i}.ffn_gate_inp.weight", experts, WIDTH, deviation=1.0)
        model.matrix(f"blk.{i}.ffn_gate_exps", experts, ffn, WIDTH)
        model.matrix(f"blk.{i}.ffn_up_exps", experts, ffn, WIDTH)
        model.matrix(f"blk.{i}.ffn_down_exps", experts, WIDTH, ffn, kind=model.sensitive(i))
    return model


def gated_delta(shape: DeltaShape, path: str) -> Model:
    model = Model(path, "qwen35", shape.layers + shape.has_mtp, vocabulary=248320, width=shape.width)
    heads, key_heads, state, taps, interval = (shape.heads, shape.kv_heads, 256), 16, 128, 4, 4
    width, ffn, inner = shape.width, shape.ffn, shape.value_heads * state
    channels = 2 * key_heads * state + inner
    model.heads(*heads)
    model.add_feed_forward_length(ffn)
    model.add_rope_dimension_count(64)
    model.add_rope_dimension_sections([11, 11, 10, 0])
    model.add_ssm_conv_kernel(taps)
    model.add_ssm_state_size(state)
    model.add_ssm_group_count(key_heads)
    model.add_ssm_time_step_rank(shape.value_heads)
    model.add_ssm_inner_size(inner)
    model.add_full_attention_interval(interval)
    for i in range(model.layers):
        model.norm(f"blk.{i}.attn_norm")
        if (i + 1) % interval == 0 or i == shape.layers:
            model.attention(i, *heads, gated=True)
        else:
            model.matrix(f"blk.{i}.attn_qkv", channels, width, kind=model.sensitive(i))
            model.matrix(f"blk.{i}.attn_gate", inner, width)
            model.matrix(f"blk.{i}.ssm_beta", shape.value_heads, width)
            model.matrix(f"blk.{i}.ssm_alpha", shape.value_heads, width)
            model.floats(f"blk.{i}.ssm_conv1d.weight", channels, taps, deviation=0.5)
            model.floats(f"blk.{i}.ssm_dt.bias", shape.value_heads, deviation=1.0)
            model.add_tensor(f"blk.{i}.ssm_a", np.full(shape.value_heads, -0.1, np.float32))
            model.norm(f"blk.{i}.ssm_norm", state)
            model.matrix(f"blk.{i}.ssm_out", width, inner)
        model.norm(f"blk.{i}.post_attention_norm")
        model.matrix(f"blk.{i}.ffn_gate", ffn, width)
        model.matrix(f"blk.{i}.ffn_up", ffn, width)
        model.matrix(f"blk.{i}.ffn_down", width, ffn, kind=model.sensitive(i))
    if shape.has_mtp:
        model.add_uint32("qwen35.nextn_predict_layers", 1)
        model.identity(f"blk.{shape.layers}.nextn.eh_proj", width, 2 * width)
        for norm in ("enorm", "hnorm", "shared_head_norm"):
            model.norm(f"blk.{shape.layers}.nextn.{norm}", gain=1.0)
    return model


if __name__ == "__main__":
    builders: dict[str, Callable[[str], Model]] = {
        "qwen3moe": mixture,
        "qwen35": partial(gated_delta, QWEN_35_SMALL),
        "qwen35-4b": partial(gated_delta, QWEN_35_4B),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("architecture", choices=builders)
    parser.add_argument("output")
    args = parser.parse_args()
    finish(builders[args.architecture](args.output))
