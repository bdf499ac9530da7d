//! What the imports of several encoders share.

use kvern_files::Strings;

use super::importer::{Importer, TIED};
use crate::bounds::MAX_CONTEXT;
use crate::config::Pooling;
use crate::error::{Fault, invalid};

impl Importer<'_> {
    /// The keys that every encoder with LayerNorm has. `epsilon` is that norm's key in `config.json`.
    pub fn encoder(&mut self, epsilon: &str) -> Result<(), Fault> {
        self.sizes()?;
        self.expect("is_decoder", false)?;
        self.set("attention.causal", false);
        // It gives no logits, and so lacks no head for them.
        self.config.replace(TIED, true);
        self.copy::<f32>(&[(epsilon, "attention.layer_norm_epsilon")])
    }

    /// Drops the rows that no token has, in a model that counts positions from after its padding token's id.
    pub fn drop_positions_through(&mut self, padding: usize) -> Result<(), Fault> {
        const TABLE: &str = "position_embd.weight";
        let Some(table) = self.weights.tensors.get(TABLE).cloned() else {
            return invalid!("tensor {TABLE} is missing");
        };
        let rows = padding + 1..table.len(0)?.min(MAX_CONTEXT);
        self.weights.insert(TABLE, table.select(0, rows.clone())?);
        self.set("context_length", rows.len() as u32);
        Ok(())
    }

    /// Writes the labels of a classifier, if there is one. Otherwise it drops what would lead up to that.
    pub fn classifier(&mut self) -> Result<(), Fault> {
        let Some(labels) =
            self.weights.tensors.get("cls.output.weight").map(|head| head.len(0)).transpose()?
        else {
            self.weights.tensors.retain(|name, _| !name.starts_with("cls."));
            return Ok(());
        };
        let names = self.config.object("id2label")?.unwrap_or_else(|| self.config.empty());
        let name = |label: usize| Ok(names.get(&label.to_string())?.unwrap_or(format!("LABEL_{label}")));
        let names: Result<Strings, Fault> = (0..labels).map(name).collect();
        self.set("classifier.output_labels", names?);
        self.set("pooling_type", Pooling::Rank as u32);
        Ok(())
    }

    /// Drops the tensors that were named as spare, such as the heads of pretraining.
    pub fn drop_spare_tensors(&mut self) {
        self.weights.tensors.retain(|name, _| !name.starts_with("spare."));
    }
}
