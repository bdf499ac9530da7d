//! Reading a safetensors folder as the GGUF file that it would convert to.

mod config;
mod json;
mod table;

use std::path::Path;

use kvern_files::{Metadata, Safetensors};
use kvern_text::TokenizerFiles;

use crate::error::{Fault, invalid};
use crate::weights::Weights;
use crate::{Checkpoint, Error};
use json::{Json, read_text};
pub(crate) use table::{Change, Class, ImportTable, Transform};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const GENERATION: &str = "generation_config.json";

/// Every file that is read, apart from the weights.
pub(crate) const TEXT_FILES: [&str; 5] =
    [CONFIG, GENERATION, TOKENIZER, "tokenizer_config.json", "chat_template.jinja"];

/// A number in `generation_config.json`, and its name under `general.sampling`.
const SAMPLING: &[(&str, &str)] = &[
    ("temperature", "temp"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repetition_penalty", "penalty_repeat"),
];

pub(crate) fn folder(path: &Path) -> Result<Checkpoint, Error> {
    if !path.join(CONFIG).exists() && !path.join(TOKENIZER).exists() {
        return Err(lacks(path, CONFIG).at(path));
    }
    let file = match (path.join(WEIGHTS), path.join(INDEX)) {
        (single, _) if single.exists() => Some(Safetensors::open(single)?),
        (_, index) if index.exists() => Some(Safetensors::open_index(index)?),
        _ => None,
    };
    let mut metadata = Metadata::default();
    let (weights, model_fault) = match import_model(path, file.as_ref(), &mut metadata) {
        Ok(weights) => (weights, None),
        Err(fault) => (Weights::new(file.iter().flat_map(Safetensors::tensors).cloned()), Some(fault)),
    };
    let tokenizer_fault = import_tokenizer(path, &mut metadata).err();
    Ok(Checkpoint { path: path.to_owned(), metadata, weights, model_fault, tokenizer_fault })
}

fn import_model(path: &Path, file: Option<&Safetensors>, metadata: &mut Metadata) -> Result<Weights, Fault> {
    let mut config = Json::read(path, CONFIG)?.ok_or_else(|| lacks(path, CONFIG))?;
    let weights = config::import(&mut config, file.ok_or_else(|| lacks(path, WEIGHTS))?, metadata)?;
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

fn import_tokenizer(path: &Path, metadata: &mut Metadata) -> Result<(), Fault> {
    let [config, generation, tokenizer, tokenizer_config, template] =
        TEXT_FILES.map(|name| read_text(path, name));
    let Some(tokenizer) = tokenizer? else {
        return invalid!(
            "the folder has no {TOKENIZER}; transformers writes one with the tokenizer's save_pretrained"
        );
    };
    let (config, generation, tokenizer_config, template) =
        (config?, generation?, tokenizer_config?, template?);
    let files = TokenizerFiles {
        tokenizer: &tokenizer,
        tokenizer_config: tokenizer_config.as_deref(),
        chat_template: template.as_deref(),
        processor_template: None,
        model_config: config.as_deref(),
        generation_config: generation.as_deref(),
    };
    Ok(kvern_text::import_tokenizer(&files, metadata)?)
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
