//! Import tables: how an architecture's tensors in transformers become GGUF's.

use kvern_files::{StoredTensor, TensorEntry};

use crate::error::{Fault, invalid};
use crate::weights::Weights;

/// A module's name in transformers, its name in GGUF, and what happens to its weight and bias.
type Module = (&'static str, &'static str, Change);

pub(crate) struct ImportTable {
    pub classes: &'static [Class],
    pub modules: &'static [Module],
    /// What comes before a layer's number.
    pub layer_prefix: &'static str,
    pub layer_modules: &'static [Module],
    /// Buffers that were saved with the weights, but follow from the configuration.
    pub dropped_endings: &'static [&'static str],
}

/// A model class of transformers.
pub(crate) struct Class {
    pub name: &'static str,
    pub model_type: &'static str,
    /// What transformers assumes when `config.json` leaves a key out.
    pub defaults: &'static [(&'static str, u32)],
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    None,
    /// transformers turns row `i` of a head with row `i + head_dim / 2`; GGUF stores each pair together.
    PairRotaryRows,
}

/// A [`Change`] with the sizes that it needs.
pub(crate) enum Transform {
    PairRotaryRows { head_dim: usize },
}

impl Transform {
    /// The tensor's shape has been checked against the model's sizes.
    pub fn apply(&self, tensor: &mut StoredTensor) {
        let &Self::PairRotaryRows { head_dim } = self;
        let row_bytes = tensor.data.len() / tensor.shape[0];
        let mut paired = Vec::with_capacity(tensor.data.len());
        for head in tensor.data.chunks(head_dim * row_bytes) {
            let (first, second) = head.split_at(head.len() / 2);
            for (a, b) in first.chunks(row_bytes).zip(second.chunks(row_bytes)) {
                paired.extend_from_slice(a);
                paired.extend_from_slice(b);
            }
        }
        tensor.data.release();
        tensor.data = paired.into();
    }
}

impl ImportTable {
    /// Renames the tensors, and notes the transforms that will apply when they are read.
    pub(super) fn import<'a>(
        &self,
        entries: impl Iterator<Item = &'a TensorEntry>,
        head_dim: usize,
    ) -> Result<Weights, Fault> {
        let mut weights = Weights::default();
        for entry in entries.filter(|entry| !self.dropped_endings.iter().any(|end| entry.name.ends_with(end)))
        {
            let Some((name, change)) = self.rename(&entry.name) else {
                let name = entry.name.escape_debug();
                return invalid!("tensor {name} is unknown, and ignoring it could change the result");
            };
            if let Change::PairRotaryRows = change {
                weights.transforms.insert(name.clone(), Transform::PairRotaryRows { head_dim });
            }
            weights.entries.insert(name.clone(), TensorEntry { name, ..entry.clone() });
        }
        Ok(weights)
    }

    fn rename(&self, name: &str) -> Option<(String, Change)> {
        let (module, parameter) = name.rsplit_once('.')?;
        let (table, prefix, module) = match module.strip_prefix(self.layer_prefix) {
            Some(rest) => {
                let (layer, module) = rest.split_once('.')?;
                (self.layer_modules, format!("blk.{layer}."), module)
            }
            None => (self.modules, String::new(), module),
        };
        let &(_, renamed, change) = table.iter().find(|row| row.0 == module)?;
        Some((format!("{prefix}{renamed}.{parameter}"), change))
    }
}
