"""The families that only llama.cpp 1.0 is sure to have."""

import math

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


def of_types(*types: str) -> Settings:
    return {"num_hidden_layers": len(types), "layer_types": list(types)}


def groups(count: int, used: int) -> Settings:
    return {"n_group": count, "topk_group": used}


ROUTED: Settings = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 2.5,
}
UNSCALED: Settings = {"routed_scaling_factor": 1.0}
# No two of these sizes are equal, as in the published models.
LATENT: Settings = {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
}
WITHOUT_MTP: Settings = {"num_nextn_predict_layers": None}

DELTA: Settings = {
    **LONG_HEADS,
    **EXPERTS,
    **layers("linear_attention", 4, 4),
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "shared_expert_intermediate_size": 64,
}
THREE_AXES = with_rope(1e5, mrope_section=[6, 5, 5], mrope_interleaved=True)
QWEN_VISION: Settings = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 64,
    "deepstack_visual_indexes": [0],
}
QWEN_4: Settings = {
    **DELTA,
    **of_types("full_attention", "linear_attention", "full_attention"),
    **with_rope(1e5, partial_rotary_factor=0.5, mrope_section=[3, 3, 2], mrope_interleaved=True),
    "output_gate_type": "sigmoid",
    "hc_count": 3,
    "hc_lowrank": 32,
    # With few heads, blocks tie at a score of zero, and each program breaks such ties in its own way.
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 64,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ngram_vocab_size_base": 1000,
    "heads_per_ngram": 2,
    "split_ngram_parts": 4,
    # A comma, so that the text often restarts its n-grams.
    "eos_token_id": 12,
}

CONVOLUTIONS = of_types("conv", "full_attention", "conv")
LFM_3_FULL = rope(1e6, "proportional", partial_rotary_factor=0.5)
# A head's length is no power of two, as in Nemotron Nano 2.
NEMOTRON: Settings = {
    **LONG_HEADS,
    "mamba_num_heads": 8,
    "mamba_head_dim": 24,
    "n_groups": 2,
    "ssm_state_size": 32,
}
NEMOTRON_PUBLISHED: Settings = {"layers_block_type": None, "time_step_limit": [0.0, math.inf]}
NEMOTRON_EXPERTS: Settings = {**NEMOTRON, **ROUTED, "moe_shared_expert_intermediate_size": 48}
GRANITE: Settings = {
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
    "tie_word_embeddings": True,
}
GRANITE_WRONG: list[Settings] = [{key: 1.0} for key in GRANITE if key != "tie_word_embeddings"]
GRANITE_4: Settings = {**GRANITE, "mamba_n_heads": 8, "mamba_d_state": 32, "shared_intermediate_size": 96}
GRANITE_4_HYBRID = GRANITE_4 | of_types("linear_attention", "full_attention", "linear_attention")
GRANITE_4_PUBLISHED: Settings = {"layer_types": ["mamba", "attention", "mamba"]}
NO_EXPERTS: Settings = {"num_local_experts": 0, "num_experts_per_tok": 0}

RECENT = {
    "deepseek3": Family(
        "DeepseekV3ForCausalLM",
        LATENT | ROUTED | groups(4, 2) | with_rope(1e4, "yarn", **YARN, mscale=1.0, mscale_all_dim=1.0),
        [groups(1, 1), UNSCALED, with_rope(1e4, "yarn", **YARN)],
        published={"scoring_func": "sigmoid"},
    ),
    # As DeepSeek-V2-Lite, whose queries have no latent. llama.cpp knows such a model by its layers.
    "deepseek2-lite": Family(
        "DeepseekV2ForCausalLM",
        LATENT
        | ROUTED
        | {"q_lora_rank": None, "num_hidden_layers": 27, "routed_scaling_factor": 1.0}
        | with_rope(1e4, "yarn", **YARN, mscale=0.707, mscale_all_dim=0.707),
        [FEWER_EXPERTS],
    ),
    # llama.cpp rates a group by its best two experts here too.
    "deepseek2-groups": Family(
        "DeepseekV2ForCausalLM",
        LATENT | ROUTED | groups(4, 2) | {"topk_method": "group_limited_greedy"},
        [{"topk_method": "greedy"}],
        in_llama_cpp=False,
    ),
    "glm4.7-flash": Family(
        "Glm4MoeLiteForCausalLM",
        LATENT | ROUTED | {"num_attention_heads": 5, "num_key_value_heads": 5, "v_head_dim": 48},
        [UNSCALED, WRONG_BASE],
        published=WITHOUT_MTP,
    ),
    "glm4moe": Family(
        "Glm4MoeForCausalLM",
        LONG_HEADS | ROUTED | {"attention_bias": True, "use_qk_norm": True},
        [UNSCALED, {"norm_topk_prob": False}, with_rope(1e4, partial_rotary_factor=1.0)],
        published=WITHOUT_MTP,
    ),
    "qwen2moe": Family(
        "Qwen2MoeForCausalLM", EXPERTS | {"shared_expert_intermediate_size": 64}, [{"norm_topk_prob": True}]
    ),
    "qwen3next": Family("Qwen3NextForCausalLM", DELTA, [FEWER_EXPERTS]),
    "qwen3vl": Family(
        "Qwen3VLForConditionalGeneration", LONG_HEADS | THREE_AXES, [WRONG_BASE], vision=QWEN_VISION
    ),
    "qwen3vlmoe": Family(
        "Qwen3VLMoeForConditionalGeneration",
        LONG_HEADS | THREE_AXES | EXPERTS | {"moe_intermediate_size": 48, "tie_word_embeddings": False},
        [FEWER_EXPERTS],
        vision=QWEN_VISION,
        transposed=("experts.gate_up_proj", "experts.down_proj"),
    ),
    "qwen4exp": Family(
        "Qwen4ExpForCausalLM",
        QWEN_4,
        [{"indexer_budget": 1024}, {"indexer_compress_ratio": 2}, {"eos_token_id": 0}],
        # Without a type, the converter reads the layers' types itself, and not as transformers renames them.
        published=of_types("full_attention", "linear_attention", "full_attention") | {"model_type": None},
        noise=0.25,
    ),
    "muse-glimmer": Family(
        "MuseGlimmerForConditionalGeneration",
        LONG_HEADS
        | SLIDING
        | {"num_hidden_layers": 4, "output_multiplier": 1.5, "final_logit_softcapping": 5.0},
        [WRONG_WINDOW, WRONG_BASE, {"qk_scale_factor": 1.0}, {"output_multiplier": 1.0}],
        vision={"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
        wrapper={"out_hidden_size": 128, "projector_hidden_size": 32},
    ),
    "lfm2": Family("Lfm2ForCausalLM", CONVOLUTIONS | {"block_multiple_of": 48}, [WRONG_BASE]),
    "lfm2moe": Family(
        "Lfm2MoeForCausalLM", CONVOLUTIONS | EXPERTS | {"num_dense_layers": 1}, [FEWER_EXPERTS]
    ),
    "lfm3": Family(
        "Lfm3ForCausalLM",
        LONG_HEADS
        | SLIDING
        | of_types("conv", "full_attention", "conv", "sliding_attention")
        | two_ropes(LFM_3_FULL, 1e4),
        [WRONG_WINDOW, two_ropes(LFM_3_FULL, 100)],
    ),
    "nemotron_h": Family(
        "NemotronHForCausalLM",
        NEMOTRON
        | {"layers_block_type": ["linear_attention", "mlp", "full_attention", "linear_attention", "mlp"]},
        [{"layer_norm_epsilon": 0.1}],
        published=NEMOTRON_PUBLISHED
        | {"hybrid_override_pattern": "M-*M-", "num_hidden_layers": 5}
        | dict.fromkeys(["n_routed_experts", "num_experts_per_tok"]),
    ),
    "nemotron_h_moe": Family(
        "NemotronHForCausalLM",
        NEMOTRON_EXPERTS | {"layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]},
        [UNSCALED],
        published=NEMOTRON_PUBLISHED | {"hybrid_override_pattern": "ME*E", "num_hidden_layers": 4},
    ),
    "nemotron_h_moe-latent": Family(
        "NemotronHForCausalLM",
        NEMOTRON_EXPERTS
        | {"moe_latent_size": 40, "layers_block_type": ["full_attention", "moe", "linear_attention"]},
        [FEWER_EXPERTS],
        published=NEMOTRON_PUBLISHED | {"hybrid_override_pattern": "*EM", "num_hidden_layers": 3},
    ),
    "granite": Family("GraniteForCausalLM", GRANITE, GRANITE_WRONG),
    "granitemoe": Family("GraniteMoeForCausalLM", GRANITE | {"num_local_experts": 4}, [FEWER_EXPERTS]),
    "granitehybrid": Family(
        "GraniteMoeHybridForCausalLM",
        GRANITE_4_HYBRID | {"num_local_experts": 4, "intermediate_size": 32},
        [FEWER_EXPERTS, {"position_embedding_type": "rope"}],
        published=GRANITE_4_PUBLISHED,
    ),
    "granitehybrid-dense": Family(
        "GraniteMoeHybridForCausalLM", GRANITE_4_HYBRID | NO_EXPERTS, [], published=GRANITE_4_PUBLISHED
    ),
    # As Granite 4.0 Micro, which has the hybrid's class and no Mamba.
    "granite4": Family(
        "GraniteMoeHybridForCausalLM",
        GRANITE_4 | NO_EXPERTS | of_types(*["full_attention"] * 2) | {"position_embedding_type": "rope"},
        [{"position_embedding_type": "nope"}],
        published={"layer_types": ["attention"] * 2},
    ),
    "minimax-m2": Family(
        "MiniMaxM2ForCausalLM",
        LONG_HEADS | {"num_local_experts": 6, "num_experts_per_tok": 3, "rotary_dim": 16},
        [FEWER_EXPERTS],
        published={"scoring_func": "sigmoid", "rope_parameters": None, "rope_theta": 5e6},
    ),
    "smollm3": Family("SmolLM3ForCausalLM", {"num_hidden_layers": 5}, [{"no_rope_layers": [1] * 5}]),
    "olmo2": Family("Olmo2ForCausalLM", {}, [WRONG_BASE]),
    "olmo3": Family(
        "Olmo3ForCausalLM",
        SLIDING | layers("sliding_attention", 4, 4) | two_ropes(rope(5e5, "yarn", **YARN), 5e5),
        [WRONG_WINDOW, two_ropes(rope(5e5), 5e5)],
        published={"rope_parameters": None, "rope_theta": 5e5, "rope_scaling": {"rope_type": "yarn", **YARN}},
    ),
}
