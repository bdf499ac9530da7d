//! A checkpoint's draft layers, which GGUF numbers on from the model's last layer.

use kvern_files::TensorEntry;

use super::importer::Importer;
use super::json::Json;
use crate::error::Fault;
use crate::weights::{Weights, layer_of};

/// The lists that have an entry for each layer. llama.cpp wants one for each draft layer too.
const FLAG_LISTS: &[&str] = &["attention.recurrent_layers", "attention.sliding_window_pattern"];
const COUNT_LISTS: &[&str] = &["attention.head_count_kv", "attention.compress_ratios", "feed_forward_length"];

/// If a tensor of this `name` only drafts, the same as part of a layer after the last.
pub(super) fn as_draft(entry: &TensorEntry, name: &str, config: &Json) -> Option<TensorEntry> {
    let count = |key: &str| config.get::<u32>(key).ok().flatten().map_or(0, u64::from);
    let layers = count("num_hidden_layers");
    let name = match name.strip_prefix("mtp.") {
        Some(name) => {
            let (layer, rest) = in_layer(name).unwrap_or((0, name));
            format!("layers.{}.{rest}", layers + layer)
        }
        None => {
            let drafting = layers..layers + count("num_nextn_predict_layers");
            in_layer(name).filter(|(layer, _)| drafting.contains(layer))?;
            name.to_owned()
        }
    };
    Some(TensorEntry { name, ..entry.clone() })
}

/// The number of a tensor's layer, and its name there.
fn in_layer(name: &str) -> Option<(u64, &str)> {
    let (layer, rest) = name.strip_prefix("layers.")?.split_once('.')?;
    Some((layer.parse::<u16>().ok()?.into(), rest))
}

/// The layers that have the projection or norms of an MTP head.
pub(super) fn head_layers(weights: &Weights) -> impl Iterator<Item = usize> {
    weights.tensors.keys().filter(|name| name.contains(".nextn.")).filter_map(|name| layer_of(name))
}

impl Importer<'_> {
    /// Counts any draft layers among the blocks, each of the same kind as the model's last.
    pub(super) fn count_draft_layers(&mut self) -> Result<(), Fault> {
        if head_layers(&self.weights).next().is_none() {
            return Ok(());
        }
        let layers = self.layers()?;
        let ends = self.weights.tensors.keys().filter_map(|name| layer_of(name)?.checked_add(1));
        let blocks = ends.fold(layers, usize::max).min(2 * layers);
        self.set("block_count", blocks as u32);
        self.set("nextn_predict_layers", (blocks - layers) as u32);
        for key in FLAG_LISTS {
            if let Ok(Some(list)) = self.metadata.get::<Vec<bool>>(&format!("{}.{key}", self.architecture)) {
                self.set(key, lengthened(list, blocks));
            }
        }
        for key in COUNT_LISTS {
            if let Ok(Some(list)) = self.metadata.get::<Vec<u32>>(&format!("{}.{key}", self.architecture)) {
                self.set(key, lengthened(list, blocks));
            }
        }
        Ok(())
    }
}

fn lengthened<T: Copy + Default>(mut list: Vec<T>, len: usize) -> Vec<T> {
    list.resize(len, list.last().copied().unwrap_or_default());
    list
}
