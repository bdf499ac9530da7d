#!/usr/bin/env python3
"""Write a model of about 1B parameters that has one kind of layer, with random weights in Q4_K_M.

synth_layers.py deepseek2 latent.gguf     # GLM-4.7-Flash's attention and router, with fewer experts
synth_layers.py granitehybrid mamba.gguf  # 24 layers of Granite 4.0 H 1B
synth_layers.py lfm2 conv.gguf            # The shape of LFM2 1.2B
synth_layers.py qwen4exp sparse.gguf      # Sparse attention, hyper-connections and gated delta layers
"""

import argparse

import numpy as np
from gguf import GGMLQuantizationType as T

from synth_gguf import finish
from synth_qwen import Model

SIGMOID = 2


def set_counts(model: Model, counts: dict[str, int]) -> None:
    for key, count in counts.items():
        model.add_uint32(f"{model.arch}.{key}", count)


def mlp(model: Model, i: int, width: int, suffix: str = "") -> None:
    model.matrix(f"blk.{i}.ffn_gate{suffix}", width, model.width)
    model.matrix(f"blk.{i}.ffn_up{suffix}", width, model.width)
    model.matrix(f"blk.{i}.ffn_down{suffix}", model.width, width, kind=model.sensitive(i))


def experts(model: Model, i: int, count: int, width: int) -> None:
    """With a shared one."""
    model.floats(f"blk.{i}.ffn_gate_inp.weight", count, model.width, deviation=1.0)
    model.matrix(f"blk.{i}.ffn_gate_exps", count, width, model.width)
    model.matrix(f"blk.{i}.ffn_up_exps", count, width, model.width)
    model.matrix(f"blk.{i}.ffn_down_exps", count, model.width, width, kind=model.sensitive(i))
    mlp(model, i, width, "_shexp")


def latent(path: str) -> Model:
    model = Model(path, "deepseek2", layers=9, vocabulary=49152, width=2048)
    heads, query_rank, rank, content, turned, value, count, ffn = 20, 768, 512, 192, 64, 256, 16, 768
    attention = {"head_count": heads, "head_count_kv": 1, "q_lora_rank": query_rank, "kv_lora_rank": rank}
    attention |= {"key_length": rank + turned, "value_length": rank}
    attention |= {"key_length_mla": content + turned, "value_length_mla": value}
    set_counts(model, {f"attention.{key}": size for key, size in attention.items()})
    set_counts(model, {"rope.dimension_count": turned, "feed_forward_length": ffn})
    set_counts(model, {"expert_count": count, "expert_used_count": 4, "expert_shared_count": 1})
    set_counts(model, {"expert_feed_forward_length": ffn, "expert_gating_func": SIGMOID})
    model.add_expert_weights_norm(value=True)
    model.add_expert_weights_scale(1.8)
    for i in range(model.layers):
        model.norm(f"blk.{i}.attn_norm")
        model.matrix(f"blk.{i}.attn_q_a", query_rank, model.width)
        model.norm(f"blk.{i}.attn_q_a_norm", query_rank)
        model.matrix(f"blk.{i}.attn_q_b", heads * (content + turned), query_rank)
        model.matrix(f"blk.{i}.attn_kv_a_mqa", rank + turned, model.width)
        model.norm(f"blk.{i}.attn_kv_a_norm", rank)
        model.matrix(f"blk.{i}.attn_k_b", heads, rank, content, kind=T.Q5_0)
        model.matrix(f"blk.{i}.attn_v_b", heads, value, rank)
        model.matrix(f"blk.{i}.attn_output", model.width, heads * value)
        model.norm(f"blk.{i}.ffn_norm")
        model.floats(f"blk.{i}.exp_probs_b.bias", count, deviation=0.01)
        experts(model, i, count, ffn)
    return model


def mamba(path: str) -> Model:
    model = Model(path, "granitehybrid", layers=24, vocabulary=100352, width=1536)
    heads, inner, state, taps, ffn, attends = 48, 3072, 128, 4, 4096, {5, 15}
    channels = inner + 2 * state
    model.add_head_count(12)
    model.add_head_count_kv([4 if i in attends else 0 for i in range(model.layers)])
    model.add_feed_forward_length(ffn)
    model.add_rope_scaling_finetuned(value=False)
    model.add_logit_scale(6.0)
    model.add_residual_scale(0.22)
    ssm = {"conv_kernel": taps, "state_size": state, "group_count": 1, "inner_size": inner}
    set_counts(model, {f"ssm.{key}": size for key, size in (ssm | {"time_step_rank": heads}).items()})
    for i in range(model.layers):
        model.norm(f"blk.{i}.attn_norm")
        if i in attends:
            for name, rows in [("q", model.width), ("k", 512), ("v", 512), ("output", model.width)]:
                model.matrix(f"blk.{i}.attn_{name}", rows, model.width)
        else:
            model.matrix(f"blk.{i}.ssm_in", inner + channels + heads, model.width)
            model.floats(f"blk.{i}.ssm_conv1d.weight", channels, taps, deviation=0.5)
            model.floats(f"blk.{i}.ssm_conv1d.bias", channels, deviation=0.5)
            model.floats(f"blk.{i}.ssm_dt.bias", heads, deviation=1.0)
            model.add_tensor(f"blk.{i}.ssm_a", np.full((heads, 1), -0.1, np.float32))
            model.floats(f"blk.{i}.ssm_d", heads, 1, deviation=1.0)
            model.norm(f"blk.{i}.ssm_norm", inner)
            model.matrix(f"blk.{i}.ssm_out", model.width, inner)
        model.norm(f"blk.{i}.ffn_norm")
        mlp(model, i, ffn)
    return model


def short_conv(path: str) -> Model:
    model = Model(path, "lfm2", layers=16, vocabulary=65536, width=2048)
    heads, taps, ffn, attends = (32, 8, 64), 3, 8192, {2, 5, 8, 10, 12, 14}
    # This family has another name for its last norm.
    model.tensors[0]["token_embd_norm.weight"] = model.tensors[0].pop("output_norm.weight")
    model.add_head_count(heads[0])
    model.add_head_count_kv([heads[1] if i in attends else 0 for i in range(model.layers)])
    set_counts(model, {"feed_forward_length": ffn, "shortconv.l_cache": taps})
    for i in range(model.layers):
        model.norm(f"blk.{i}.attn_norm")
        if i in attends:
            model.attention(i, *heads, gated=False)
        else:
            model.matrix(f"blk.{i}.shortconv.in_proj", 3 * model.width, model.width)
            model.floats(f"blk.{i}.shortconv.conv.weight", model.width, taps, deviation=0.5)
            model.matrix(f"blk.{i}.shortconv.out_proj", model.width, model.width)
        model.norm(f"blk.{i}.ffn_norm")
        mlp(model, i, ffn)
    return model


def sparse(path: str) -> Model:
    model = Model(path, "qwen4exp", layers=12, vocabulary=49152, width=2048)
    heads, streams, rank, state, delta_heads, count, ffn = (16, 2, 256), 4, 256, 128, 16, 16, 512
    inner, wide = delta_heads * state, streams * model.width
    del model.tensors[0]["output_norm.weight"]
    model.heads(*heads)
    model.add_rope_dimension_count(64)
    model.add_rope_dimension_sections([11, 11, 10, 0])
    ssm = {"conv_kernel": 4, "state_size": state, "group_count": delta_heads, "inner_size": inner}
    set_counts(model, {f"ssm.{key}": size for key, size in (ssm | {"time_step_rank": delta_heads}).items()})
    indexer = {"head_count": 4, "key_length": 128, "top_k": 2048}
    set_counts(model, {f"attention.indexer.{key}": size for key, size in indexer.items()})
    model.add_array("qwen4exp.attention.compress_ratios", [0, 0, 0, 4] * (model.layers // 4))
    set_counts(model, {"hyper_connection.count": streams, "hyper_connection.low_rank": rank})
    set_counts(model, {"expert_count": count, "expert_used_count": 4, "feed_forward_length": ffn})
    set_counts(model, {"expert_feed_forward_length": ffn, "expert_shared_feed_forward_length": ffn})

    def connection(name: str) -> None:
        model.norm(f"{name}_norm", wide)
        model.matrix(f"{name}_down", rank, wide)
        model.matrix(f"{name}_up", wide, rank)

    connection("output_hc")
    for i in range(model.layers):
        for name in (f"blk.{i}.hc_attn", f"blk.{i}.hc_ffn"):
            connection(name)
            model.matrix(f"{name}_inject", streams, wide)
        if (i + 1) % 4 == 0:
            model.attention(i, *heads, gated=True)
            for name, rows in [("q", 4 * 128), ("k", 128)]:
                model.matrix(f"blk.{i}.indexer.{name}_proj", rows, model.width)
                model.norm(f"blk.{i}.indexer.{name}_norm", 128)
        else:
            for name, rows in [("attn_qkv", 3 * inner), ("attn_gate", inner)]:
                model.matrix(f"blk.{i}.{name}", rows, model.width)
            for name in ("ssm_beta", "ssm_alpha"):
                model.matrix(f"blk.{i}.{name}", delta_heads, model.width)
            model.floats(f"blk.{i}.ssm_conv1d.weight", 3 * inner, 4, deviation=0.5)
            model.floats(f"blk.{i}.ssm_dt.bias", delta_heads, deviation=1.0)
            model.add_tensor(f"blk.{i}.ssm_a", np.full(delta_heads, -0.1, np.float32))
            model.norm(f"blk.{i}.ssm_norm", state)
            model.matrix(f"blk.{i}.ssm_out", model.width, inner)
        model.floats(f"blk.{i}.ffn_gate_inp_shexp.weight", model.width, deviation=1.0)
        experts(model, i, count, ffn)
    return model


if __name__ == "__main__":
    builders = {"deepseek2": latent, "granitehybrid": mamba, "lfm2": short_conv, "qwen4exp": sparse}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("architecture", choices=builders)
    parser.add_argument("output")
    args = parser.parse_args()
    finish(builders[args.architecture](args.output))
