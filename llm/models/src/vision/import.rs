//! From the vision encoder in a safetensors folder to the keys and tensors of an `mmproj` file.

use std::fmt::Debug;
use std::path::Path;

use kvern_files::{Metadata, Safetensors, Value};
use kvern_store::file_names::{PREPROCESSOR, PROCESSOR};
use serde::de::DeserializeOwned;

use crate::error::{Fault, invalid, unsupported};
use crate::import::{Json, Row, renamed, same, unwrapped};
use crate::tensor::LazyTensor;
use crate::weights::Weights;

pub(super) const ARCHITECTURE: &str = "clip";
pub(super) const TYPE: &str = "clip.projector_type";
/// What the keys of the encoder start with.
pub(super) const PREFIX: &str = "clip.vision";

/// What wraps the encoder. These are left out of the names that a table matches.
const TOWERS: &[&str] = &["vision_tower.vision_model.", "vision_tower.", "vision_model.", "visual."];
const CONNECTORS: &[&str] = &["connector.", "multi_modal_projector.", "embed_vision."];
/// The scalars that a matmul's input and output are clamped between.
pub(super) const BOUNDS: [&str; 4] = [".input_min", ".input_max", ".output_min", ".output_max"];

/// The counts that all families have: their names in `config.json`, of which the later wins, and in GGUF.
const COUNTS: &[(&str, &str)] = &[
    ("num_hidden_layers", "block_count"),
    ("depth", "block_count"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_attention_heads", "attention.head_count"),
    ("num_heads", "attention.head_count"),
    ("image_size", "image_size"),
    ("patch_size", "patch_size"),
];

pub(super) const SIGLIP: &[Row] = &[
    ("embeddings.patch_embedding", "v.patch_embd", same),
    ("embeddings.position_embedding", "v.position_embd", same),
    ("encoder.layers.#.layer_norm1", "ln1", same),
    ("encoder.layers.#.self_attn.q_proj", "attn_q", same),
    ("encoder.layers.#.self_attn.k_proj", "attn_k", same),
    ("encoder.layers.#.self_attn.v_proj", "attn_v", same),
    ("encoder.layers.#.self_attn.out_proj", "attn_out", same),
    ("encoder.layers.#.layer_norm2", "ln2", same),
    ("encoder.layers.#.mlp.fc1", "ffn_up", same),
    ("encoder.layers.#.mlp.fc2", "ffn_down", same),
    ("post_layernorm", "v.post_ln", same),
];

pub(super) struct Import {
    /// Those of the whole model.
    pub model_types: &'static [&'static str],
    /// As JSON objects, what transformers assumes of `vision_config` and of the image processor.
    pub defaults: [&'static str; 2],
    pub tensors: &'static [&'static [Row]],
    /// Writes the family's own keys.
    pub keys: fn(&mut Importer) -> Result<(), Fault>,
}

pub(super) struct Importer<'a> {
    pub file: &'a Safetensors,
    /// All of `config.json`.
    pub whole: Json,
    pub config: Json,
    pub processor: Json,
    pub metadata: Metadata,
    pub weights: Weights,
}

impl Import {
    pub fn run(
        &self,
        name: &str,
        folder: &Path,
        whole: Json,
        file: &Safetensors,
    ) -> Result<(Metadata, Weights), Fault> {
        let Some(mut config) = whole.object("vision_config")? else {
            return invalid!("config.json has no vision_config");
        };
        let mut processor = read_processor(folder)?;
        config.assume_all(self.defaults[0]);
        processor.assume_all(self.defaults[1]);
        let weights = self.weights(file, &config)?;
        let mut importer = Importer { file, whole, config, processor, metadata: new_metadata(name), weights };
        importer.common_keys()?;
        (self.keys)(&mut importer)?;
        Ok((importer.metadata, importer.weights))
    }

    fn weights(&self, file: &Safetensors, config: &Json) -> Result<Weights, Fault> {
        let mut weights = Weights::default();
        for entry in file.tensors() {
            let name = unwrapped(&entry.name);
            let in_tower = TOWERS.iter().find_map(|tower| name.strip_prefix(tower));
            let in_connector = CONNECTORS.iter().any(|start| name.starts_with(start)).then_some(name);
            // SigLIP's pooling head is not on the way to the language model.
            let Some(name) = in_tower.or(in_connector).filter(|name| !name.starts_with("head.")) else {
                continue;
            };
            // A bound takes the name of its matmul.
            let bound = BOUNDS.into_iter().find(|bound| name.ends_with(bound));
            let name = name.replace(bound.unwrap_or(".linear.weight"), ".weight");
            let Some(found) = renamed(self.tensors, &name) else {
                return invalid!(
                    "tensor {} is unknown, and ignoring it could change the result",
                    entry.name.escape_debug()
                );
            };
            for (name, change) in found {
                let name = if name.starts_with("blk.") { format!("v.{name}") } else { name };
                let tensor = LazyTensor::from(entry.clone());
                match bound {
                    Some(bound) => weights.insert(&name.replace(".weight", bound), tensor.reshape(&[1])?),
                    None => weights.insert(&name, change(tensor, config)?),
                };
            }
        }
        Ok(weights)
    }
}

/// The keys that say what a file is.
pub(super) fn new_metadata(projector_type: &str) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.insert("general.architecture", ARCHITECTURE);
    metadata.insert("general.type", "mmproj");
    metadata.insert("clip.has_vision_encoder", true);
    metadata.insert(TYPE, projector_type);
    metadata
}

fn read_processor(folder: &Path) -> Result<Json, Fault> {
    let nested =
        Json::read(folder, PROCESSOR)?.map(|whole| whole.object("image_processor")).transpose()?.flatten();
    match nested.map_or_else(|| Json::read(folder, PREPROCESSOR), |nested| Ok(Some(nested)))? {
        Some(processor) => Ok(processor),
        None => invalid!("the folder has no {PREPROCESSOR}, which says how pictures are prepared"),
    }
}

impl Importer<'_> {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{PREFIX}.{key}"), value);
    }

    /// A count in the processor's `size`.
    pub fn size(&self, key: &str) -> Result<u32, Fault> {
        self.processor.object("size")?.unwrap_or(self.processor.empty()).require(key)
    }

    /// Writes the activation, which must be one of these: its name, and the flag that stands for it.
    pub fn activation(&mut self, key: &str, known: &[(&str, &str)]) -> Result<(), Fault> {
        let name: String = self.config.require(key)?;
        let Some((_, flag)) = known.iter().find(|(known, _)| *known == name) else {
            return unsupported!("the activation {name:?} in its vision encoder");
        };
        self.metadata.insert(*flag, true);
        Ok(())
    }

    /// The base of RoPE, wherever `config.json` has it.
    pub fn rope_base(&self) -> Result<Option<f32>, Fault> {
        self.config.object("rope_parameters")?.as_ref().unwrap_or(&self.config).get("rope_theta")
    }

    fn common_keys(&mut self) -> Result<(), Fault> {
        for (from, to) in COUNTS {
            self.config.get::<u32>(from)?.into_iter().for_each(|count| self.set(to, count));
        }
        let text = self.whole.object("text_config")?.unwrap_or(self.whole.empty());
        self.set("projection_dim", text.require::<u32>("hidden_size")?);
        self.set("attention.layer_norm_epsilon", self.config.require::<f32>("layer_norm_eps")?);

        expect(&self.processor, "do_resize", true)?;
        expect(&self.processor, "do_rescale", true)?;
        expect(&self.processor, "rescale_factor", 1.0_f32 / 255.0)?;
        let normalises = self.processor.get("do_normalize")?.unwrap_or(true);
        for (key, neutral) in [("image_mean", 0.0_f32), ("image_std", 1.0)] {
            let values: Vec<f32> = if normalises { self.processor.require(key)? } else { vec![neutral; 3] };
            self.set(key, values);
        }
        Ok(())
    }
}

/// Refuses a setting that GGUF has no key for, unless it has the usual value.
pub(super) fn expect<T: DeserializeOwned + PartialEq + Debug>(
    json: &Json,
    key: &str,
    usual: T,
) -> Result<(), Fault> {
    match json.get::<T>(key)? {
        Some(other) if other != usual => unsupported!("{key} set to {other:?} for pictures"),
        _ => Ok(()),
    }
}
