//! A model's tensors under GGUF's names, and the check that they are the ones its decoder needs.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use kvern_files::{StoredTensor, TensorEntry, TensorSource};
use kvern_quant::DType;

use crate::error::{Fault, invalid, unsupported};
use crate::import::Transform;
use crate::{Config, rope};

/// Encoders for images and sound, and their projectors, which text never passes through.
const OTHER_MODALITIES: &[&str] = &["v.", "a.", "mm."];

#[derive(Default)]
pub(crate) struct Weights {
    pub entries: IndexMap<String, TensorEntry>,
    /// What turns an imported tensor's data into GGUF's convention.
    pub transforms: HashMap<String, Transform>,
}

/// A tensor that the decoder reads.
pub(crate) struct Wanted {
    pub name: String,
    pub shape: Vec<usize>,
    pub required: bool,
}

/// Every tensor that a decoder of these sizes can use.
pub(crate) fn wanted(config: &Config) -> Vec<Wanted> {
    let &Config { width, ffn_width, vocabulary, .. } = config;
    let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);
    let mut list = Vec::new();
    let mut want = |name: &str, shape: &[usize], required| {
        list.push(Wanted { name: name.into(), shape: shape.into(), required });
    };

    want("token_embd.weight", &[vocabulary, width], true);
    want(rope::DIVISORS, &[config.rope.frequencies.len()], false);
    for layer in 0..config.layers {
        for norm in ["attn_norm", "ffn_norm"] {
            want(&format!("blk.{layer}.{norm}.weight"), &[width], true);
        }
        for (linear, outputs, inputs) in [
            ("attn_q", queries, width),
            ("attn_k", keys, width),
            ("attn_v", keys, width),
            ("attn_output", width, queries),
            ("ffn_gate", ffn_width, width),
            ("ffn_up", ffn_width, width),
            ("ffn_down", width, ffn_width),
        ] {
            want(&format!("blk.{layer}.{linear}.weight"), &[outputs, inputs], true);
            want(&format!("blk.{layer}.{linear}.bias"), &[outputs], false);
        }
    }
    want("output_norm.weight", &[width], true);
    want("output.weight", &[vocabulary, width], false);
    list
}

impl Weights {
    pub fn new(entries: impl IntoIterator<Item = TensorEntry>) -> Self {
        Self {
            entries: entries.into_iter().map(|entry| (entry.name.clone(), entry)).collect(),
            ..Self::default()
        }
    }

    /// Checks every name, type and shape, without reading any data.
    pub fn check(&self, config: &Config) -> Result<(), Fault> {
        let wanted = wanted(config);
        let known: HashSet<&str> = wanted.iter().map(|tensor| tensor.name.as_str()).collect();
        let sizes = format!("{}'s sizes and vocabulary", config.architecture);
        for Wanted { name, shape, required } in &wanted {
            match self.entries.get(name) {
                None if *required => return invalid!("tensor {name} is missing"),
                None => {}
                Some(entry) if matches!(entry.dtype(), None | Some(DType::I32)) => {
                    return unsupported!("the tensor type {} (in {name})", entry.type_name.escape_debug());
                }
                Some(entry) if entry.shape != *shape => {
                    return invalid!(
                        "tensor {name} has the shape {:?}, but {sizes} need {shape:?}",
                        entry.shape
                    );
                }
                Some(_) => {}
            }
        }
        match self.entries.keys().find(|name| !known.contains(name.as_str()) && !is_harmless(name, config)) {
            Some(name) => invalid!(
                "tensor {} has no place in a {} model of {} layers, and ignoring it could change the result",
                name.escape_debug(),
                config.architecture,
                config.layers
            ),
            None => Ok(()),
        }
    }

    /// The type and shape that [`tensor`](TensorSource::tensor) gives, without the work.
    pub fn describe(&self, name: &str) -> Option<(DType, &[usize])> {
        let entry = self.entries.get(name)?;
        // Vectors are widened once, at loading, so that no run has to.
        Some((if entry.shape.len() == 1 { DType::F32 } else { entry.dtype()? }, &entry.shape))
    }
}

impl TensorSource for Weights {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        let mut tensor = self.entries.get(name)?.stored()?;
        let (dtype, _) = self.describe(name)?;
        if dtype != tensor.dtype {
            tensor.data = dtype.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data)).into();
            tensor.dtype = dtype;
        }
        if let Some(transform) = self.transforms.get(name) {
            transform.apply(&mut tensor);
        }
        Some(tensor)
    }
}

/// Whether a tensor that the decoder does not read leaves the logits as they are.
fn is_harmless(name: &str, config: &Config) -> bool {
    let layer = name.strip_prefix("blk.").and_then(|rest| rest.split('.').next()?.parse().ok());
    let drafts = config.layers..config.layers + config.draft_layers;
    layer.is_some_and(|layer| drafts.contains(&layer))
        || OTHER_MODALITIES.iter().any(|prefix| name.starts_with(prefix))
}
