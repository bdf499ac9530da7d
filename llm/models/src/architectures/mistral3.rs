//! Ministral 3 and Devstral 2: Llama's shape, with queries that grow past the original context.

use super::{Architecture, common, llama};
use crate::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "mistral3",
    describe: |keys| Config::read(keys, llama::DESIGN),
    import: ImportTable {
        classes: &[Class {
            names: &["Ministral3ForCausalLM", "Mistral3ForConditionalGeneration"],
            model_type: "ministral3",
            defaults: r#"{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128,
                "rms_norm_eps": 1e-5, "tie_word_embeddings": true}"#,
        }],
        tensors: &[llama::PAIRED, common::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    common::keys(importer)?;
    let rate: f32 = importer.rope_settings("full_attention")?.require("llama_4_scaling_beta")?;
    importer.set("attention.temperature_scale", rate);
    Ok(())
}
