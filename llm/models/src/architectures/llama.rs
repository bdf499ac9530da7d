//! Llama, and the many models of its shape: Mistral, SmolLM2, TinyLlama, Yi and others.

use kvern_graph::{Activation, Pairing};

use super::Architecture;
use crate::Config;
use crate::import::{Change, Class, ImportTable};

const NAME: &str = "llama";

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: NAME,
    describe: |keys| Config::read(NAME, keys, Activation::Silu, Pairing::Adjacent),
    import: ImportTable {
        classes: &[
            Class {
                name: "LlamaForCausalLM",
                model_type: "llama",
                defaults: &[("max_position_embeddings", 2048)],
            },
            Class {
                name: "MistralForCausalLM",
                model_type: "mistral",
                defaults: &[
                    ("max_position_embeddings", 131_072),
                    ("num_key_value_heads", 8),
                    ("sliding_window", 4096),
                ],
            },
        ],
        modules: &[
            ("model.embed_tokens", "token_embd", Change::None),
            ("model.norm", "output_norm", Change::None),
            ("lm_head", "output", Change::None),
        ],
        layer_prefix: "model.layers.",
        layer_modules: &[
            ("input_layernorm", "attn_norm", Change::None),
            ("self_attn.q_proj", "attn_q", Change::PairRotaryRows),
            ("self_attn.k_proj", "attn_k", Change::PairRotaryRows),
            ("self_attn.v_proj", "attn_v", Change::None),
            ("self_attn.o_proj", "attn_output", Change::None),
            ("post_attention_layernorm", "ffn_norm", Change::None),
            ("mlp.gate_proj", "ffn_gate", Change::None),
            ("mlp.up_proj", "ffn_up", Change::None),
            ("mlp.down_proj", "ffn_down", Change::None),
        ],
        dropped_endings: &[".rotary_emb.inv_freq"],
    },
};
