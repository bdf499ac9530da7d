"""A tiny model of each family in transformers, with the features that its published models use."""

import tiny
from family import (
    EXPERTS,
    FEWER_EXPERTS,
    LONG_HEADS,
    SLIDING,
    WRONG_BASE,
    WRONG_WINDOW,
    YARN,
    Family,
    Settings,
    layers,
    rope,
    two_ropes,
    with_rope,
)
from recent_families import RECENT


def long_rope(original: int) -> Settings:
    factors = {"short_factor": [1.0, 1.1, 1.3, 1.5, 2.0, 2.5], "long_factor": [1.0, 2.0, 4.0, 8.0, 9.0, 9.5]}
    parameters = with_rope(1e4, "longrope", partial_rotary_factor=0.75, **factors)
    return parameters | {"original_max_position_embeddings": original, "max_position_embeddings": 4096}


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

# conda-forge's llama.cpp has these.
ESTABLISHED = {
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
FAMILIES = ESTABLISHED | RECENT
