//! The keys of models whose layers are of several types.

use super::importer::Importer;
use crate::bounds::MAX_HEADS;
use crate::error::{Fault, invalid, unsupported};

impl Importer<'_> {
    /// What each layer's type in `layer_types` stands for, if `config.json` has that list.
    pub fn layer_types<T: Copy>(&self, known: &[(&str, T)]) -> Result<Option<Vec<T>>, Fault> {
        let Some(types) = self.config.get::<Vec<String>>("layer_types")? else { return Ok(None) };
        if types.len() != self.layers()? {
            return invalid!(
                "config.json: layer_types has {} entries for {} layers",
                types.len(),
                self.layers()?
            );
        }
        let meaning = |kind: &String| match known.iter().find(|(name, _)| name == kind) {
            Some(&(_, meaning)) => Ok(meaning),
            None => unsupported!("layers of the type {kind:?}"),
        };
        types.iter().map(meaning).collect::<Result<_, _>>().map(Some)
    }

    /// As [`layer_types`](Self::layer_types), for a class that needs the list.
    pub fn required_layer_types<T: Copy>(&self, known: &[(&str, T)]) -> Result<Vec<T>, Fault> {
        self.layer_types(known)?.map_or_else(|| invalid!("config.json: the key layer_types is missing"), Ok)
    }

    /// Marks the layers that do not attend, by giving them no KV heads.
    pub fn attention_in(&mut self, attends: impl IntoIterator<Item = bool>) -> Result<(), Fault> {
        let heads = self.config.count("num_attention_heads", MAX_HEADS)?;
        let kv_heads = self.config.get("num_key_value_heads")?.unwrap_or(heads);
        let each: Vec<u32> = attends.into_iter().map(|attends| if attends { kv_heads } else { 0 }).collect();
        self.set("attention.head_count_kv", each);
        Ok(())
    }

    /// Refuses bounds on Mamba's step, which GGUF has no key for.
    pub fn expect_unbounded_step(&self) -> Result<(), Fault> {
        let Some([least, most]) = self.config.get::<[serde_json::Value; 2]>("time_step_limit")? else {
            return Ok(());
        };
        // transformers 5 writes infinity as an object.
        if least.as_f64() == Some(0.0) && most.as_f64().is_none_or(|most| most > f32::MAX.into()) {
            return Ok(());
        }
        unsupported!("time_step_limit set to [{least}, {most}] in config.json")
    }

    /// Gives the model to another architecture, before any key is written.
    pub fn switch_to(&mut self, architecture: &'static str) {
        self.architecture = architecture;
        self.metadata.insert("general.architecture", architecture);
    }
}
