//! Phi-3, 3.5 and 4: fused products, and LongRoPE.

use super::{Architecture, common};
use crate::Config;
use crate::config::Design;
use crate::import::{Class, ImportTable, Row, same};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "phi3",
    describe: |keys| Config::read(keys, Design { fused_gate: true, ..Design::PLAIN }),
    import: ImportTable {
        classes: &[Class {
            names: &["Phi3ForCausalLM"],
            model_type: "phi3",
            defaults: r#"{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}"#,
        }],
        tensors: &[FUSED, common::DECODER],
        keys: |importer| {
            importer.decoder()?;
            importer.partial_rope()
        },
    },
};

const FUSED: &[Row] =
    &[("layers.#.self_attn.qkv_proj", "attn_qkv", same), ("layers.#.mlp.gate_up_proj", "ffn_up", same)];
