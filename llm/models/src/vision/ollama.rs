//! The projectors in Ollama's files that hold both parts of a model, as its `llama/compat` describes them.

use kvern_files::{Metadata, Value};

use super::import::{PREFIX, new_metadata};
use crate::error::Fault;
use crate::weights::Weights;

pub(super) struct Variant {
    /// Those of the language models.
    pub architectures: &'static [&'static str],
    /// A part of a tensor's name, and what it is in an `mmproj` file.
    pub names: &'static [(&'static str, &'static str)],
    /// Corrects what else differs.
    pub settle: fn(&mut Translation) -> Result<(), Fault>,
}

/// A projector that has its usual names, and all of the encoder's keys under the usual prefix.
pub(super) struct Translation<'a> {
    original: &'a Metadata,
    architecture: &'a str,
    pub metadata: Metadata,
    pub weights: Weights,
}

impl Variant {
    pub fn translate(
        &self,
        name: &str,
        original: &Metadata,
        all: Weights,
    ) -> Result<(Metadata, Weights), Fault> {
        let architecture = original.require("general.architecture")?;
        let mut file =
            Translation { original, architecture, metadata: new_metadata(name), weights: Weights::default() };
        let prefix = format!("{architecture}.vision.");
        for (key, value) in
            original.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)))
        {
            file.assume(key, value.clone());
        }
        file.take_from_model("embedding_length", "projection_dim");
        for (name, tensor) in
            all.tensors.into_iter().filter(|(name, _)| name.starts_with("v.") || name.starts_with("mm."))
        {
            let name = self.names.iter().fold(name, |name, (from, to)| name.replace(from, to));
            file.weights.insert(&name, tensor);
        }
        (self.settle)(&mut file)?;
        Ok((file.metadata, file.weights))
    }
}

impl Translation<'_> {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.value(&format!("{PREFIX}.{key}"))
    }

    /// Sets a key that is absent.
    pub fn assume(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none() {
            self.metadata.insert(format!("{PREFIX}.{key}"), value);
        }
    }

    /// Gives the encoder one of the language model's keys, if there is such.
    pub fn take_from_model(&mut self, from: &str, to: &str) {
        let value = self.original.value(&format!("{}.{from}", self.architecture));
        value.into_iter().for_each(|value| self.assume(to, value.clone()));
    }

    /// Sets the mean and the deviation of every colour, unless the file does.
    pub fn assume_colours(&mut self, mean: [f32; 3], deviation: [f32; 3]) {
        self.assume("image_mean", mean.to_vec());
        self.assume("image_std", deviation.to_vec());
    }
}
