//! Gemma 3: Gemma 2 with norms on its heads, and five layers in six sliding, with a RoPE of their own.

use super::{Architecture, common, gemma2};
use crate::config::{Design, Heads};
use crate::import::{Class, ImportTable, Row, plus_one};

pub(super) const DESIGN: Design = Design { head_norms: true, window_period: 6, ..gemma2::DESIGN };
const LAYERS_OF_27B: usize = 62;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma3",
    describe: |keys| {
        let mut config = gemma2::describe(keys, DESIGN, LAYERS_OF_27B)?;
        config.local = Some(Heads::read_local(keys, config.full.dim)?);
        Ok(config)
    },
    import: ImportTable {
        classes: &[Class {
            names: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
            model_type: "gemma3_text",
            defaults: r#"{"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
                "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
                "sliding_window": 4096, "rope_theta": 1e6, "tie_word_embeddings": true}"#,
        }],
        tensors: &[HEAD_NORMS, gemma2::NORMS, common::DECODER],
        keys: |importer| {
            // A list of layer types, if there is one, then takes its place.
            importer.copy::<u32>(&[("sliding_window_pattern", "attention.sliding_window_pattern")])?;
            gemma2::keys(importer, LAYERS_OF_27B)?;
            importer.local_rope()
        },
    },
};

const HEAD_NORMS: &[Row] = &[
    ("layers.#.self_attn.q_norm", "attn_q_norm", plus_one),
    ("layers.#.self_attn.k_norm", "attn_k_norm", plus_one),
];
