//! A projector in the terms of an `mmproj` file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvern_files::{FileStamp, Gguf, Metadata, StoredTensor, TensorEntry, TensorSource};
use kvern_store::file_names::CONFIG;

use super::families::ALL;
use super::family::Family;
use super::import::{ARCHITECTURE, TYPE};
use crate::error::{Error, Fault, invalid, unsupported};
use crate::files::stamps_of;
use crate::import::Json;
use crate::weights::Weights;
use crate::{Model, folder};

/// A projector's keys and tensors, before anyone asks whether it can run.
pub struct ProjectorFiles {
    pub(super) path: PathBuf,
    pub(super) stamps: Vec<Arc<FileStamp>>,
    pub(super) metadata: Metadata,
    pub(super) weights: Weights,
    pub(super) family: &'static Family,
}

type Parts = (&'static Family, Metadata, Weights);

impl ProjectorFiles {
    /// Opens an `mmproj` file, or the projector in a safetensors folder or in one of Ollama's files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let parts = if path.is_dir() { from_folder(path) } else { from_gguf(path) };
        let (family, metadata, weights) = parts.map_err(|fault| fault.at(path))?;
        let stamps = stamps_of(weights.tensors.values().map(|tensor| &tensor.entry));
        Ok(Self { path: path.into(), stamps, metadata, weights, family })
    }

    /// The projector that a model's own files hold, if they hold one.
    pub fn inside(model: &Model) -> Result<Option<Self>, Error> {
        let path = &model.files.path;
        let has_one = match path.is_dir() {
            true => has_vision_config(path).map_err(|fault| fault.at(path))?,
            false => model.tensors().any(|tensor| tensor.name.starts_with("v.")),
        };
        has_one.then(|| Self::open(path)).transpose()
    }

    /// The keys and values.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Every tensor's name, type and shape.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.weights.tensors.values().map(|tensor| &tensor.entry)
    }
}

impl TensorSource for ProjectorFiles {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.weights.tensor(name)
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        &self.stamps
    }
}

fn has_vision_config(folder: &Path) -> Result<bool, Fault> {
    Ok(Json::read(folder, CONFIG)?
        .map(|config| config.object("vision_config"))
        .transpose()?
        .flatten()
        .is_some())
}

fn from_folder(path: &Path) -> Result<Parts, Fault> {
    let (Some(config), Some(file)) = (Json::read(path, CONFIG)?, folder::open_weights(path)?) else {
        return invalid!("the folder is not a safetensors model");
    };
    let model_type: String = config.require("model_type")?;
    let Some(family) = ALL.iter().find(|family| family.import.model_types.contains(&&*model_type)) else {
        return unsupported!("the vision encoder of {model_type:?}");
    };
    let (metadata, weights) = family.import.run(family.name, path, config, &file)?;
    Ok((family, metadata, weights))
}

fn from_gguf(path: &Path) -> Result<Parts, Fault> {
    let (metadata, tensors) = Gguf::open(path)?.into_parts();
    let (architecture, weights) = (metadata.require::<&str>("general.architecture")?, Weights::new(tensors));
    if architecture == ARCHITECTURE {
        let name =
            metadata.get::<&str>("clip.vision.projector_type")?.or(metadata.get(TYPE)?).unwrap_or("mlp");
        let family = ALL.iter().find(|family| family.name == name);
        let family = family.map_or_else(|| unsupported!("the projector type {name:?}"), Ok)?;
        return Ok((family, metadata, weights));
    }
    if !weights.tensors.keys().any(|name| name.starts_with("v.")) {
        return invalid!("this is a language model with no vision encoder, not an image projector (mmproj)");
    }
    let mut variants = ALL.iter().filter_map(|family| Some((family, family.ollama.as_ref()?)));
    let Some((family, variant)) = variants.find(|(_, variant)| variant.architectures.contains(&architecture))
    else {
        return unsupported!("the vision encoder of {architecture:?}");
    };
    let (metadata, weights) = variant.translate(family.name, &metadata, weights)?;
    Ok((family, metadata, weights))
}
