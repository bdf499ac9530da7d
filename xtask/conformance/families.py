"""A tiny model of each family in transformers, with the features that its published models use."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

import tiny

Settings = dict[str, Any]

WINDOW = 100
SIZES: Settings = {
    "vocab_size": tiny.VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}


@dataclass(frozen=True)
class Family:
    """A class, its text model's settings, and changes to them that must each be noticed."""

    name: str
    settings: Settings
    mistakes: list[Settings]
    # The settings of an image encoder, in a class that has one.
    vision: Settings | None = None
    # Whether llama.cpp has all the features that the settings use.
    in_llama_cpp: bool = True
    noise: float = tiny.NOISE
    wrapper: Settings = field(default_factory=dict)

    def write(self, folder: Path) -> transformers.PreTrainedModel:
        tiny.write_tokenizer(folder)
        torch.manual_seed(0)
        kind, text = getattr(transformers, self.name), deepcopy(SIZES | self.settings)
        if self.vision is not None:
            text = {"text_config": text, "vision_config": dict(self.vision), **self.wrapper}
        # Only the plain attention applies a soft cap and sinks.
        model = tiny.sharpened(kind(kind.config_class(**text, attn_implementation="eager")), self.noise)
        model.save_pretrained(folder, max_shard_size="500KB")
        return model


def rope(theta: float, kind: str = "default", **more: object) -> Settings:
    return {"rope_type": kind, "rope_theta": theta, **more}


def with_rope(theta: float, kind: str = "default", **more: object) -> Settings:
    return {"rope_parameters": rope(theta, kind, **more)}


def two_ropes(full: Settings, sliding_theta: float) -> Settings:
    return {"rope_parameters": {"full_attention": full, "sliding_attention": rope(sliding_theta)}}


def layers(other: str, period: int, count: int) -> Settings:
    types = [other if (layer + 1) % period else "full_attention" for layer in range(count)]
    return {"num_hidden_layers": count, "layer_types": types}


def long_rope(original: int) -> Settings:
    factors = {"short_factor": [1.0, 1.1, 1.3, 1.5, 2.0, 2.5], "long_factor": [1.0, 2.0, 4.0, 8.0, 9.0, 9.5]}
    parameters = with_rope(1e4, "longrope", partial_rotary_factor=0.75, **factors)
    return parameters | {"original_max_position_embeddings": original, "max_position_embeddings": 4096}


LONG_HEADS: Settings = {"head_dim": 32}
SLIDING: Settings = {"sliding_window": WINDOW}
WRONG_WINDOW: Settings = {"sliding_window": WINDOW // 2}
WRONG_BASE = with_rope(500)
FEWER_EXPERTS: Settings = {"num_experts_per_tok": 1}
YARN: Settings = {"factor": 8.0, "original_max_position_embeddings": 128}
EXPERTS: Settings = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
VISION: Settings = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}

QWEN_35: Settings = {
    **LONG_HEADS,
    **layers("linear_attention", 4, 4),
    **with_rope(1e5, partial_rotary_factor=0.5, mrope_section=[3, 3, 2], mrope_interleaved=True),
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
QWEN_35_WRONG = [with_rope(50, partial_rotary_factor=0.5, mrope_section=[3, 3, 2])]
GEMMA_3: Settings = {
    **LONG_HEADS,
    **SLIDING,
    **layers("sliding_attention", 6, 6),
    **two_ropes(rope(1e6, "linear", factor=8.0), 1e4),
    "query_pre_attn_scalar": 32,
}
GEMMA_4_FULL = rope(1e6, "proportional", partial_rotary_factor=0.25)
GEMMA_4: Settings = {
    **SLIDING,
    **layers("sliding_attention", 2, 4),
    **two_ropes(GEMMA_4_FULL, 1e4),
    "head_dim": 16,
    "global_head_dim": 32,
    "final_logit_softcapping": 4.0,
}
GEMMA_4_WRONG = [WRONG_WINDOW, two_ropes(GEMMA_4_FULL, 100), {"final_logit_softcapping": 30.0}]
SHARED_KEYS: Settings = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GPT_OSS: Settings = {**LONG_HEADS, **SLIDING, "num_local_experts": 6, "num_experts_per_tok": 3}
MINISTRAL = with_rope(1e6, "yarn", **YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5)

FAMILIES = {
    "qwen3": Family("Qwen3ForCausalLM", LONG_HEADS | with_rope(1e6, "yarn", **YARN), [with_rope(1e6)]),
    "qwen2": Family("Qwen2ForCausalLM", with_rope(1e6) | {"tie_word_embeddings": True}, [WRONG_BASE]),
    "qwen2-sliding": Family(
        "Qwen2ForCausalLM",
        SLIDING | {"use_sliding_window": True, "max_window_layers": 1},
        [WRONG_WINDOW],
        in_llama_cpp=False,
    ),
    "qwen3moe": Family(
        "Qwen3MoeForCausalLM",
        LONG_HEADS | EXPERTS | {"norm_topk_prob": True},
        [FEWER_EXPERTS, {"norm_topk_prob": False}],
    ),
    "qwen35": Family(
        "Qwen3_5ForConditionalGeneration",
        QWEN_35,
        QWEN_35_WRONG,
        vision={
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 64,
        },
    ),
    "qwen35moe": Family(
        "Qwen3_5MoeForCausalLM",
        QWEN_35 | EXPERTS | {"shared_expert_intermediate_size": 64, "linear_num_value_heads": 2},
        [FEWER_EXPERTS],
    ),
    "gemma2": Family(
        "Gemma2ForCausalLM",
        LONG_HEADS | SLIDING | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 2.0},
        [WRONG_WINDOW, WRONG_BASE, {"attn_logit_softcapping": 50.0}],
    ),
    "gemma3": Family(
        "Gemma3ForConditionalGeneration",
        GEMMA_3,
        [WRONG_WINDOW, two_ropes(rope(1e6), 1e4), two_ropes(rope(1e6, "linear", factor=8.0), 1e6)],
        vision=VISION,
        wrapper={"mm_tokens_per_image": 4},
    ),
    # GGUF tells the 27B model's scale of attention by its number of layers.
    "gemma3-62-layers": Family(
        "Gemma3ForCausalLM",
        GEMMA_3 | layers("sliding_attention", 6, 62) | {"query_pre_attn_scalar": 16},
        [{"query_pre_attn_scalar": 32}],
    ),
    "gemma4": Family(
        "Gemma4ForConditionalGeneration",
        GEMMA_4
        | {"vocab_size_per_layer_input": tiny.VOCABULARY, "hidden_size_per_layer_input": 32}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "pad_token_id": 0},
        GEMMA_4_WRONG,
        vision=VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16},
    ),
    "gemma4-experts": Family(
        "Gemma4ForCausalLM",
        GEMMA_4
        | SHARED_KEYS
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 32}
        | {"hidden_size_per_layer_input": 0},
        [{"top_k_experts": 1}],
    ),
    "gemma4-unified": Family("Gemma4UnifiedForCausalLM", GEMMA_4 | SHARED_KEYS, [WRONG_WINDOW]),
    "gpt-oss": Family(
        "GptOssForCausalLM",
        GPT_OSS | with_rope(150e3, "yarn", **YARN, truncate=True),
        [WRONG_WINDOW, FEWER_EXPERTS],
    ),
    # The published setting. llama.cpp rounds the ends of YaRN's blend all the same.
    "gpt-oss-untruncated": Family(
        "GptOssForCausalLM",
        GPT_OSS | with_rope(150e3, "yarn", **YARN, truncate=False),
        [with_rope(150e3, "yarn", **YARN, truncate=True)],
        in_llama_cpp=False,
    ),
    "mistral3": Family(
        "Mistral3ForConditionalGeneration",
        LONG_HEADS | MINISTRAL | {"model_type": "ministral3"},
        [{"rope_parameters": MINISTRAL["rope_parameters"] | {"llama_4_scaling_beta": 0.0}}],
        vision=VISION | {"model_type": "pixtral", "head_dim": 16},
    ),
    "mistral-sliding": Family("MistralForCausalLM", SLIDING, [WRONG_WINDOW], in_llama_cpp=False),
    "mixtral": Family("MixtralForCausalLM", {"num_local_experts": 4}, [FEWER_EXPERTS, WRONG_BASE]),
    "phi3-long": Family("Phi3ForCausalLM", long_rope(256), [long_rope(1024)]),
    "phi3-short": Family("Phi3ForCausalLM", long_rope(1024), [long_rope(256)]),
    "phi3-sliding": Family("Phi3ForCausalLM", SLIDING, [WRONG_WINDOW], in_llama_cpp=False),
    "gpt2": Family("GPT2LMHeadModel", {}, [{"activation_function": "relu"}]),
}
