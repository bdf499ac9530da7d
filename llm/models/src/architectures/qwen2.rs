//! Qwen 2 and 2.5, and the models distilled into them.

use super::{Architecture, common};
use crate::Config;
use crate::config::Design;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen2",
    describe: |keys| Config::read(keys, Design::PLAIN),
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen2ForCausalLM", "Qwen2Model"],
            model_type: "qwen2",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 32, "use_sliding_window": false,
                "sliding_window": 4096, "max_window_layers": 28}"#,
        }],
        tensors: &[common::DECODER],
        keys,
    },
};

/// Where a window is used at all, the first `max_window_layers` do without it.
pub(super) fn keys(importer: &mut Importer) -> Result<(), Fault> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    common::keys(importer)?;
    if importer.has("attention.sliding_window") && !importer.has(PATTERN) {
        let first: usize = importer.config.require("max_window_layers")?;
        importer.set(PATTERN, (0..importer.layers()?).map(|layer| layer >= first).collect::<Vec<_>>());
    }
    Ok(())
}
