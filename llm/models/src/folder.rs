//! Opening a safetensors folder: finding its architecture, and giving its keys and tensors GGUF's names.

use std::path::Path;

use kvern_files::{Metadata, Safetensors, TensorEntry};
use kvern_store::file_names::{ADAPTER, CONFIG, GENERATION, INDEX, VOCABULARIES, WEIGHTS};

use crate::architectures::{self, Architecture};
use crate::error::{Fault, unsupported};
use crate::import::{Importer, Json, QUANTISATION, Quantisation, TIED, import_tokenizer};
use crate::weights::Weights;

/// A number in `generation_config.json`, and its name under `general.sampling`.
const SAMPLING: &[(&str, &str)] = &[
    ("temperature", "temp"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repetition_penalty", "penalty_repeat"),
];

/// What a folder holds. A fault in one part matters only to those who need that part.
pub(crate) struct Folder {
    pub metadata: Metadata,
    pub weights: Weights,
    /// The tensors as they are stored.
    pub stored: Vec<TensorEntry>,
    pub model_fault: Option<Fault>,
    pub tokenizer_fault: Option<Fault>,
}

pub(crate) fn open(path: &Path) -> Result<Folder, Fault> {
    if !VOCABULARIES.iter().chain([&CONFIG]).any(|name| path.join(name).exists()) {
        refuse_adapter(path)?;
        return Err(lacks(path, CONFIG));
    }
    let file = open_weights(path)?;
    let stored: Vec<TensorEntry> = file.iter().flat_map(Safetensors::tensors).cloned().collect();
    let (mut metadata, mut vocabulary) = (Metadata::default(), Metadata::default());
    let tokenizer_fault = import_tokenizer(path, &mut vocabulary).err();
    let (weights, model_fault) = match import_model(path, file.as_ref(), &vocabulary, &mut metadata) {
        Ok(weights) => (weights, None),
        Err(fault) => (Weights::new(stored.clone()), Some(fault)),
    };
    vocabulary.iter().for_each(|(key, value)| _ = metadata.insert(key, value.clone()));
    Ok(Folder { metadata, weights, stored, model_fault, tokenizer_fault })
}

/// A folder's one file of weights or all its shards, if it has either.
pub(crate) fn open_weights(path: &Path) -> Result<Option<Safetensors>, Fault> {
    Ok(match (path.join(WEIGHTS), path.join(INDEX)) {
        (single, _) if single.exists() => Some(Safetensors::open(single)?),
        (_, index) if index.exists() => Some(Safetensors::open_index(index)?),
        _ => None,
    })
}

/// Refuses what a folder's configuration and tokenizer show that kvern cannot run.
pub(crate) fn check_without_weights(path: &Path) -> Result<(), Fault> {
    refuse_adapter(path)?;
    let mut vocabulary = Metadata::default();
    let tokenizer = import_tokenizer(path, &mut vocabulary);
    let config = Json::read(path, CONFIG)?.ok_or_else(|| lacks(path, CONFIG))?;
    check_config(path, config, &vocabulary)?;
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
    let weights = import(path, config, file.ok_or_else(|| lacks(path, WEIGHTS))?, vocabulary, metadata)?;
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

/// Adds a model's keys to `metadata`, and returns its tensors in GGUF's terms.
fn import(
    folder: &Path,
    config: Json,
    file: &Safetensors,
    vocabulary: &Metadata,
    metadata: &mut Metadata,
) -> Result<Weights, Fault> {
    if let Some(model_type) = config.get::<String>("model_type")? {
        metadata.insert("general.architecture", model_type);
    }
    Quantisation::read(&config)?;
    let (architecture, config) = recognise(config)?;
    metadata.insert("general.architecture", architecture.name);
    let weights = architecture.import.weights(file.tensors(), &config)?;
    let mut importer =
        Importer { folder, config, vocabulary, metadata, weights, architecture: architecture.name };
    (architecture.import.keys)(&mut importer)?;
    importer.pooling()?;
    let mut weights = importer.finish()?;
    weights.round_fp8();
    Ok(weights)
}

/// Refuses an unknown architecture, and any feature that kvern lacks. Other faults may be for want of weights.
fn check_config(folder: &Path, config: Json, vocabulary: &Metadata) -> Result<(), Fault> {
    Quantisation::read(&config)?;
    let (architecture, config) = recognise(config)?;
    let (metadata, weights) = (&mut vocabulary.clone(), Weights::default());
    let mut importer =
        Importer { folder, config, vocabulary, metadata, weights, architecture: architecture.name };
    match (architecture.import.keys)(&mut importer).and_then(|()| architecture.describe(importer.metadata)) {
        Err(fault @ Fault::Unsupported(_)) => Err(fault),
        _ => Ok(()),
    }
}

/// Finds the architecture, and the text model's configuration with its class's defaults.
fn recognise(config: Json) -> Result<(&'static Architecture, Json), Fault> {
    let name = match config.get::<Vec<String>>("architectures")?.and_then(|names| names.into_iter().next()) {
        Some(name) => name,
        None => config.require("model_type")?,
    };
    let text = config.object("text_config")?;
    let text_type: Option<String> = text.as_ref().map_or(Ok(None), |text| text.get("model_type"))?;
    let classes = || {
        architectures::ALL
            .iter()
            .flat_map(|found| found.import.classes.iter().map(move |class| (found, class)))
    };
    let (architecture, class) = classes()
        .filter(|(_, class)| text_type.as_ref().is_none_or(|text_type| text_type == class.model_type))
        .find(|(_, class)| {
            class.model_type == name || class.names.iter().any(|known| known.eq_ignore_ascii_case(&name))
        })
        .ok_or_else(|| architectures::unknown(&name))?;

    let outer: Option<bool> = config.get(TIED)?;
    let quantisation: Option<serde_json::Value> = config.get(QUANTISATION)?;
    let mut config = text.unwrap_or(config);
    quantisation.into_iter().for_each(|settings| config.replace(QUANTISATION, settings));
    // Either the wrapper or its text model may tie the head.
    outer.max(config.get(TIED)?).into_iter().for_each(|tied| config.replace(TIED, tied));
    config.assume_all(class.defaults);
    Ok((architecture, config))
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
