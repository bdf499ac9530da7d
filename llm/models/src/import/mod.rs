//! Reading a safetensors folder as the GGUF file that it would convert to.

mod assemble;
mod importer;
mod json;
mod pooling;
mod rope;
mod table;
mod tensor;
mod tokenizer;

use std::path::Path;

use kvern_files::{Metadata, Safetensors};
use kvern_store::file_names::{ADAPTER, CONFIG, GENERATION, INDEX, PIECES, TOKENIZER, WEIGHTS};

use crate::error::{Fault, unsupported};
use crate::files::files_of;
use crate::weights::Weights;
use crate::{Error, ModelFiles};
pub(crate) use importer::{Importer, head_dim};
pub(crate) use json::Json;
pub(crate) use pooling::check_pooling_is_unsaid;
pub(crate) use table::{Class, ImportTable, Row, plus_one, same};
pub(crate) use tensor::Imported;

/// A number in `generation_config.json`, and its name under `general.sampling`.
const SAMPLING: &[(&str, &str)] = &[
    ("temperature", "temp"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repetition_penalty", "penalty_repeat"),
];

pub(crate) fn folder(path: &Path) -> Result<ModelFiles, Error> {
    if ![CONFIG, TOKENIZER, PIECES].iter().any(|name| path.join(name).exists()) {
        return Err(refuse_adapter(path).err().unwrap_or_else(|| lacks(path, CONFIG)).at(path));
    }
    let file = match (path.join(WEIGHTS), path.join(INDEX)) {
        (single, _) if single.exists() => Some(Safetensors::open(single)?),
        (_, index) if index.exists() => Some(Safetensors::open_index(index)?),
        _ => None,
    };
    let [mut metadata, mut vocabulary] = <[Metadata; 2]>::default();
    let tokenizer_fault = tokenizer::import(path, &mut vocabulary).err();
    let (weights, model_fault) = match import_model(path, file.as_ref(), &vocabulary, &mut metadata) {
        Ok(weights) => (weights, None),
        Err(fault) => (Weights::new(file.iter().flat_map(Safetensors::tensors).cloned()), Some(fault)),
    };
    vocabulary.iter().for_each(|(key, value)| _ = metadata.insert(key, value.clone()));
    let stamps = files_of(file.iter().flat_map(Safetensors::tensors));
    Ok(ModelFiles { path: path.to_owned(), stamps, metadata, weights, model_fault, tokenizer_fault })
}

/// Refuses what a folder's configuration and tokenizer show that kvern cannot run.
pub(crate) fn check_without_weights(path: &Path) -> Result<(), Fault> {
    refuse_adapter(path)?;
    let mut vocabulary = Metadata::default();
    let tokenizer = tokenizer::import(path, &mut vocabulary);
    let config = Json::read(path, CONFIG)?.ok_or_else(|| lacks(path, CONFIG))?;
    importer::check_config(path, config, &vocabulary)?;
    tokenizer
}

fn refuse_adapter(path: &Path) -> Result<(), Fault> {
    match path.join(ADAPTER).symlink_metadata() {
        Ok(_) => unsupported!("a PEFT adapter that is not merged into its weights ({ADAPTER})"),
        Err(_) => Ok(()),
    }
}

fn import_model(
    path: &Path,
    file: Option<&Safetensors>,
    vocabulary: &Metadata,
    metadata: &mut Metadata,
) -> Result<Weights, Fault> {
    refuse_adapter(path)?;
    let config = Json::read(path, CONFIG)?.ok_or_else(|| lacks(path, CONFIG))?;
    let weights =
        importer::import(path, config, file.ok_or_else(|| lacks(path, WEIGHTS))?, vocabulary, metadata)?;
    if let Some(generation) = Json::read(path, GENERATION)? {
        if let Some(top_k) = generation.get::<i32>("top_k")? {
            metadata.insert("general.sampling.top_k", top_k);
        }
        for (from, to) in SAMPLING {
            if let Some(number) = generation.get::<f32>(from)? {
                metadata.insert(format!("general.sampling.{to}"), number);
            }
        }
    }
    Ok(weights)
}

/// Says that a file is missing, and what the folder holds in its place.
fn lacks(folder: &Path, missing: &str) -> Fault {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    let find = |ending| names.iter().find(|name| name.to_lowercase().ends_with(ending));
    let advice = if let Some(name) = find(".gguf") {
        format!("; for a GGUF model give the file itself, such as {name}")
    } else if missing != WEIGHTS {
        ", so it is not a safetensors model".into()
    } else if let Some(name) = find(".bin").or(find(".pth")) {
        format!(" or {INDEX}; kvern does not read PyTorch's own files, such as {name}")
    } else {
        format!(" or {INDEX}")
    };
    Fault::Invalid(format!("the folder has no {missing}{advice}"))
}
