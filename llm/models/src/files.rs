//! What a GGUF file or a safetensors folder holds, before anyone asks whether it can run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvern_base::log;
use kvern_files::{FileStamp, Gguf, Metadata, TensorEntry};
use kvern_text::Tokenizer;

use crate::error::{Error, Fault};
use crate::folder::Folder;
use crate::overrides::KeyOverride;
use crate::rope::RopeOverrides;
use crate::weights::Weights;
use crate::{folder, ollama};

/// Metadata and a table of tensors. Opening one reads no weights, and works for a vocabulary alone and
/// for architectures that kvern does not run.
pub struct ModelFiles {
    pub(crate) path: PathBuf,
    pub(crate) stamps: Vec<Arc<FileStamp>>,
    pub(crate) metadata: Metadata,
    pub(crate) weights: Weights,
    /// Why the model, or a folder's tokenizer, could not be imported. Each matters only to those who need it.
    pub(crate) model_fault: Option<Fault>,
    pub(crate) tokenizer_fault: Option<Fault>,
}

impl ModelFiles {
    /// Opens a GGUF file, any shard of one, or a safetensors folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.is_dir() {
            let Folder { metadata, weights, stored, model_fault, tokenizer_fault } =
                folder::open(path).map_err(|fault| fault.at(path))?;
            // Dense layers have files of their own.
            let stamps = stamps_of(stored.iter().chain(weights.tensors.values().map(|tensor| &tensor.entry)));
            return Ok(Self {
                path: path.to_owned(),
                stamps,
                metadata,
                weights,
                model_fault,
                tokenizer_fault,
            });
        }
        let (metadata, tensors) = Gguf::open(path)?.into_parts();
        Ok(Self::from_gguf(path, metadata, tensors))
    }

    pub(crate) fn from_gguf(path: &Path, mut metadata: Metadata, tensors: Vec<TensorEntry>) -> Self {
        let stamps = stamps_of(&tensors);
        let mut weights = Weights::new(tensors);
        let model_fault = ollama::translate(&mut metadata, &mut weights).err();
        Self { path: path.to_owned(), stamps, metadata, weights, model_fault, tokenizer_fault: None }
    }

    /// The keys and values. A folder's are those that a GGUF file of the same model would hold.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Replaces a key's value, or adds the key.
    pub fn override_key(&mut self, KeyOverride { key, value }: &KeyOverride) {
        if self.metadata.insert(key, value.clone()).is_none() {
            log::warn!("adding the key {key}, which the model does not have");
        }
    }

    /// Replaces the RoPE keys that `overrides` gives.
    pub fn override_rope(&mut self, overrides: &RopeOverrides) {
        if let Ok(architecture) = self.metadata.require("general.architecture").map(str::to_owned) {
            overrides.apply(&architecture, &mut self.metadata);
        }
    }

    /// For writing the model anew: a folder's FP8 weights are then `BF16`, not the `Q8_0` that runs.
    pub fn unrounded(mut self) -> Self {
        self.weights.unround();
        self
    }

    /// Every tensor, in GGUF's terms if the architecture is known. An imported one's data is as it is stored,
    /// so it may be of another size.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.weights.tensors.values().map(|tensor| &tensor.entry)
    }

    /// Builds the tokenizer and nothing else.
    pub fn into_tokenizer(mut self) -> Result<Tokenizer, Error> {
        self.take_tokenizer().map_err(|fault| fault.at(&self.path))
    }

    pub(crate) fn take_tokenizer(&mut self) -> Result<Tokenizer, Fault> {
        self.tokenizer_fault.take().map_or_else(|| Ok(Tokenizer::from_metadata(&self.metadata)?), Err)
    }
}

/// The files that tensors are mapped from.
pub(crate) fn stamps_of<'a>(tensors: impl IntoIterator<Item = &'a TensorEntry>) -> Vec<Arc<FileStamp>> {
    let mut files: Vec<_> = tensors.into_iter().filter_map(|tensor| tensor.data.file()).collect();
    files.sort_by_key(|file| Arc::as_ptr(file));
    files.dedup_by_key(|file| Arc::as_ptr(file));
    files.into_iter().cloned().collect()
}
