//! A model's tensors under GGUF's names, and the check that they are the ones its decoder needs.

use std::collections::HashSet;

use indexmap::IndexMap;
use kvern_files::{StoredTensor, TensorEntry, TensorSource};
use kvern_quant::DType;

use crate::error::{Fault, invalid, unsupported};
use crate::import::Imported;
use crate::{Config, decoder, rope};

/// Encoders for images and sound, and their projectors, which text never passes through.
const OTHER_MODALITIES: &[&str] = &["v.", "a.", "mm."];
/// What a layer that shares another's cache has no use for, though files often hold it.
const CACHE_WRITERS: &[&str] = &["attn_k.weight", "attn_v.weight", "attn_k_norm.weight"];

#[derive(Default)]
pub(crate) struct Weights {
    pub tensors: IndexMap<String, Imported>,
}

impl Weights {
    pub fn new(entries: impl IntoIterator<Item = TensorEntry>) -> Self {
        Self { tensors: entries.into_iter().map(|entry| (entry.name.clone(), entry.into())).collect() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn insert(&mut self, name: &str, mut tensor: Imported) -> Option<Imported> {
        tensor.entry.name = name.into();
        self.tensors.insert(name.into(), tensor)
    }

    /// Checks every name, type and shape, without reading any data.
    pub fn check(&mut self, config: &Config) -> Result<(), Fault> {
        let layers: HashSet<usize> = self.tensors.keys().filter_map(|name| layer_of(name)).collect();
        if let Some(layer) = (0..config.layers.len()).find(|layer| !layers.contains(layer)) {
            let key = format!("{}.block_count", config.architecture);
            return invalid!("the tensors blk.{layer}.* are missing, though {key} counts that layer");
        }
        let wanted = self.wanted(config)?;
        for (name, shape) in &wanted {
            let Some(Imported { entry, .. }) = self.tensors.get_mut(name) else {
                return invalid!("tensor {name} is missing");
            };
            if matches!(entry.dtype(), None | Some(DType::I32)) {
                return unsupported!("the tensor type {} (in {name})", entry.type_name.escape_debug());
            }
            // GGUF's writers differ on whether a matrix of one row keeps its first axis.
            let significant =
                |shape: &[usize]| shape.iter().copied().skip_while(|&len| len == 1).collect::<Vec<_>>();
            if significant(&entry.shape) != significant(shape) {
                let sizes = format!("{}'s sizes and vocabulary", config.architecture);
                return invalid!("tensor {name} has the shape {:?}, but {sizes} need {shape:?}", entry.shape);
            }
            entry.shape.clone_from(shape);
        }
        let known: HashSet<&String> = wanted.iter().map(|(name, _)| name).collect();
        match self.tensors.keys().find(|name| !known.contains(name) && !is_harmless(name, config)) {
            Some(name) => invalid!(
                "tensor {} has no place in a {} model of {} layers, and ignoring it could change the result",
                name.escape_debug(),
                config.architecture,
                config.layers.len()
            ),
            None => Ok(()),
        }
    }

    fn wanted(&self, config: &Config) -> Result<Vec<(String, Vec<usize>)>, Fault> {
        let mut wanted = decoder::tensors(config, |name| self.has(name))
            .map_err(|error| Fault::Invalid(format!("the model's sizes cannot be run: {}", error.cause())))?;
        if let Some(rope) = &config.full.rope {
            let long = self.has(rope::LONG_DIVISORS) || self.has(rope::SHORT_DIVISORS);
            let divisors = [
                (rope::DIVISORS, self.has(rope::DIVISORS)),
                (rope::SHORT_DIVISORS, long),
                (rope::LONG_DIVISORS, long),
            ];
            let needed = divisors.into_iter().filter(|&(_, needed)| needed);
            wanted.extend(needed.map(|(name, _)| (name.into(), vec![rope.frequencies(0).len()])));
        }
        Ok(wanted)
    }

    /// The type that [`tensor`](TensorSource::tensor) gives, without the work.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        let entry = &self.tensors.get(name)?.entry;
        // What no product reads is widened once, at loading, so that no run has to.
        let is_small = entry.shape.len() == 1 || name.ends_with(".bias") || name.ends_with("conv1d.weight");
        if is_small { Some(DType::F32) } else { entry.dtype() }
    }
}

impl TensorSource for Weights {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        let (mut tensor, dtype) = (self.tensors.get(name)?.read()?, self.dtype(name)?);
        if dtype != tensor.dtype {
            tensor.data = dtype.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data)).into();
            tensor.dtype = dtype;
        }
        Some(tensor)
    }
}

/// The number of the layer that a tensor belongs to.
pub fn layer_of(name: &str) -> Option<usize> {
    Some(in_layer(name)?.0)
}

/// A tensor's layer, and its name within that.
fn in_layer(name: &str) -> Option<(usize, &str)> {
    let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((layer.parse().ok()?, rest))
}

/// Whether a tensor that the decoder does not read leaves the logits as they are.
fn is_harmless(name: &str, config: &Config) -> bool {
    let Some((index, name)) = in_layer(name) else {
        return OTHER_MODALITIES.iter().any(|prefix| name.starts_with(prefix));
    };
    match config.layers.get(index) {
        Some(layer) => !layer.owns_cache && CACHE_WRITERS.contains(&name),
        None => index < config.layers.len() + config.draft_layers,
    }
}
