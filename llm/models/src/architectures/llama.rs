//! Llama, and the many models of its shape: Mistral, Mixtral, SmolLM2, TinyLlama, Yi and others.

use kvern_graph::Pairing;

use super::{Architecture, common};
use crate::Config;
use crate::config::Design;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Imported, Json, Row, head_dim, same};

pub(super) const DESIGN: Design = Design { pairing: Some(Pairing::Adjacent), ..Design::PLAIN };

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "llama",
    describe: |keys| Config::read(keys, DESIGN),
    import: ImportTable {
        classes: &[
            Class {
                names: &["LlamaForCausalLM"],
                model_type: "llama",
                defaults: r#"{"max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false}"#,
            },
            Class {
                names: &["MistralForCausalLM", "Mistral3ForConditionalGeneration"],
                model_type: "mistral",
                defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}"#,
            },
            Class {
                names: &["MixtralForCausalLM"],
                model_type: "mixtral",
                defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                    "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2}"#,
            },
        ],
        tensors: &[PAIRED, MIXTRAL, common::EXPERTS, common::DECODER],
        keys: common::keys,
    },
};

pub(super) const PAIRED: &[Row] =
    &[("layers.#.self_attn.q_proj", "attn_q", pair_rows), ("layers.#.self_attn.k_proj", "attn_k", pair_rows)];

const MIXTRAL: &[Row] = &[
    ("layers.#.block_sparse_moe.gate", "ffn_gate_inp", same),
    ("layers.#.block_sparse_moe.experts.w1", "ffn_gate_exps", same),
    ("layers.#.block_sparse_moe.experts.w3", "ffn_up_exps", same),
    ("layers.#.block_sparse_moe.experts.w2", "ffn_down_exps", same),
];

/// transformers turns row `i` of a head with row `i + dim / 2`; GGUF stores each pair together.
fn pair_rows(tensor: Imported, config: &Json) -> Result<Imported, Fault> {
    let (rows, dim) = (tensor.len(0)?, head_dim(config)?);
    tensor.select(0, (0..rows).map(|row| row / dim * dim + row % dim / 2 + row % 2 * dim / 2))
}
