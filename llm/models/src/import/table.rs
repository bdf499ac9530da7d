//! Import tables: how an architecture's configuration and tensors in transformers become GGUF's.

use kvern_base::log;
use kvern_files::TensorEntry;

use super::assemble::assemble;
use super::draft::{as_draft, head_layers};
use super::importer::Importer;
use super::json::Json;
use super::shards;
use crate::error::{Fault, invalid};
use crate::tensor::LazyTensor;
use crate::weights::Weights;

/// What wraps a text model, in any order and number.
const WRAPPERS: &[&str] =
    &["model.", "language_model.", "text_model.", "transformer.", "backbone.", "bert.", "roberta.", "mpnet."];
/// What text never passes through: other senses' encoders, the heads of pretraining, and a short cut to an
/// assistant's logits.
const DROPPED_STARTS: &[&str] = &[
    "vision_",
    "visual.",
    "audio_",
    "embed_vision.",
    "embed_audio.",
    "multi_modal_projector.",
    "connector.",
    "masked_embedding.",
    "cls.",
];
/// Buffers that were saved with the weights, but follow from the configuration.
const DROPPED_ENDINGS: &[&str] =
    &[".rotary_emb.inv_freq", ".position_ids", ".attn.bias", ".attn.masked_bias"];

/// What happens to a tensor, given `config.json`.
pub(crate) type Change = fn(LazyTensor, &Json) -> Result<LazyTensor, Fault>;

/// A name in transformers, its name in GGUF, and the change. It names a tensor, or a module and so its weight
/// and bias. `#` stands for a layer's number, which GGUF's name then follows unless it has one too.
pub(crate) type Row = (&'static str, &'static str, Change);

pub(crate) struct ImportTable {
    pub classes: &'static [Class],
    /// A tensor is given by each row that names it in the first list that does.
    pub tensors: &'static [&'static [Row]],
    /// Writes the keys, and the tensors that follow from the configuration.
    pub keys: fn(&mut Importer) -> Result<(), Fault>,
}

/// The classes of transformers that share a configuration.
pub(crate) struct Class {
    pub names: &'static [&'static str],
    pub model_type: &'static str,
    /// As a JSON object, what transformers assumes when `config.json` leaves a key out.
    pub defaults: &'static str,
}

/// The [`Change`] that is none.
pub(crate) fn same(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    Ok(tensor)
}

/// The [`Change`] for a norm that multiplies by one more than its weight.
pub(crate) fn plus_one(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    tensor.map(|weight| weight + 1.0)
}

impl ImportTable {
    /// Renames the tensors, and notes the changes that will apply when they are read.
    pub fn weights<'a>(
        &self,
        entries: impl Iterator<Item = &'a TensorEntry>,
        config: &Json,
    ) -> Result<Weights, Fault> {
        let is_dropped = |name: &str| {
            DROPPED_STARTS.iter().any(|start| unwrapped(name).starts_with(start))
                || DROPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
        };
        let (mut model, mut drafts) = (Vec::new(), Vec::new());
        for entry in entries.filter(|entry| !is_dropped(&entry.name)) {
            match as_draft(entry, unwrapped(&entry.name), config) {
                Some(draft) => drafts.push(draft),
                None => model.push(entry),
            }
        }
        let mut weights = self.rename(model.into_iter(), config)?;
        // The model runs without its draft layers.
        match self.rename(drafts.iter(), config) {
            Ok(head) if head_layers(&head).next().is_some() => weights.tensors.extend(head.tensors),
            Ok(_) => {}
            Err(fault) => log::warn!("leaving out the MTP head: {fault}"),
        }
        Ok(weights)
    }

    fn rename<'a>(
        &self,
        entries: impl Iterator<Item = &'a TensorEntry>,
        config: &Json,
    ) -> Result<Weights, Fault> {
        let mut weights = Weights::default();
        let (shards, whole): (Vec<_>, _) = entries.partition(shards::is_shard);
        for tensor in assemble(whole.into_iter(), config)?.into_iter().chain(shards::join(shards)?) {
            let (name, shown) = (unwrapped(&tensor.entry.name), tensor.entry.name.escape_debug());
            let Some(found) = renamed(self.tensors, name) else {
                return invalid!("tensor {shown} is unknown, and ignoring it could change the result");
            };
            for (name, change) in found {
                if weights.insert(&name, change(tensor.clone(), config)?).is_some() {
                    return invalid!("tensor {shown} is {name}, and so is another");
                }
            }
        }
        Ok(weights)
    }
}

pub(crate) fn unwrapped(mut name: &str) -> &str {
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = inner;
    }
    name
}

/// A tensor's names in the first of `lists` that has it, each with its change.
pub(crate) fn renamed(lists: &[&[Row]], name: &str) -> Option<Vec<(String, Change)>> {
    lists.iter().map(|rows| renamed_by(rows, name)).find(|found| !found.is_empty())
}

fn renamed_by(rows: &[Row], name: &str) -> Vec<(String, Change)> {
    let layer = name.split('.').find(|part| part.parse::<usize>().is_ok());
    let rename = |&(from, to, change): &Row| {
        let (from, to) = match layer {
            Some(layer) if to.contains('#') => (from.replace('#', layer), to.replace('#', layer)),
            Some(layer) if from.contains('#') => (from.replace('#', layer), format!("blk.{layer}.{to}")),
            _ => (from.to_owned(), to.to_owned()),
        };
        let parameter = match name.strip_prefix(&from)? {
            "" => "",
            _ if to.ends_with(".weight") => return None,
            // TensorFlow's names live on in early BERT checkpoints.
            ".gamma" => ".weight",
            ".beta" => ".bias",
            parameter @ (".weight" | ".bias") => parameter,
            _ => return None,
        };
        Some((to + parameter, change))
    };
    rows.iter().filter_map(rename).collect()
}
