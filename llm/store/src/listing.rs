//! The models in the hub's cache, in Ollama's store, and in a folder.

use std::io;
use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::choose::{Choice, Wish, choose, choose_projector, gguf_models, stem_of, tag_of};
use crate::fetch::held_files;
use crate::file_names::{CONFIG, WEIGHTS};
use crate::stored::{Origin, StoredModel};
use crate::{Hub, ollama};

/// A model in the hub's cache, and its files there, but for any projector.
pub(crate) struct Download {
    pub model: StoredModel,
    pub files: Vec<PathBuf>,
}

impl Hub {
    /// Every whole model in the cache, and then those in Ollama's store, each by name. It reads none of them.
    pub fn list(&self) -> Vec<StoredModel> {
        let mut models = Vec::new();
        if let Some(root) = &self.cache {
            let downloads = Cache::repositories(root).into_iter().flat_map(|name| downloads(root, &name));
            models.extend(downloads.map(|download| download.model));
        }
        by_name(models).into_iter().chain(self.list_ollama()).collect()
    }

    pub(crate) fn list_ollama(&self) -> Vec<StoredModel> {
        by_name(self.ollama.iter().flat_map(|store| ollama::list(store)).collect())
    }
}

/// Each GGUF file or set of shards in a folder, named by its file, and each folder in it that holds a model, named by that.
pub fn list_folder(folder: &Path) -> io::Result<Vec<StoredModel>> {
    let names = names_in(folder)?;
    let in_files =
        gguf_models(&names).into_iter().map(|shards| gguf_model(stem_of(&shards[0]), folder, &shards, None));
    let in_folders = names.iter().flat_map(|name| in_subfolder(name, &folder.join(name)));
    Ok(by_name(in_files.chain(in_folders).collect()))
}

/// The GGUF files there go with any projector there. Several are told apart by their tags.
fn in_subfolder(name: &str, folder: &Path) -> Vec<StoredModel> {
    let names = names_in(folder).unwrap_or_default();
    let (models, projector) = (gguf_models(&names), choose_projector(&names).map(|file| folder.join(file)));
    if models.is_empty() && names.iter().any(|file| file == CONFIG) {
        return vec![StoredModel::at(name.into(), folder.into())];
    }
    let model = |shards: &Vec<String>| {
        let name =
            if models.len() == 1 { name.into() } else { format!("{name}:{}", tag_of(&shards[0], &names)) };
        gguf_model(&name, folder, shards, projector.clone())
    };
    models.iter().map(model).collect()
}

fn gguf_model(name: &str, folder: &Path, shards: &[String], projector: Option<PathBuf>) -> StoredModel {
    let files = Vec::from_iter(shards.iter().map(|shard| folder.join(shard)));
    StoredModel::new(name.into(), Origin::Path, files[0].clone(), projector, &files)
}

/// The whole models in one repository's current snapshot.
pub(crate) fn downloads(root: &Path, repository: &str) -> Vec<Download> {
    let Some((snapshot, held)) = Cache::new(root, repository).current() else { return Vec::new() };
    let offered = crate::Snapshot::of(&snapshot)
        .and_then(|snapshot| snapshot.listing())
        .unwrap_or_else(|| held.clone());
    let download = |name, path, projector: Option<&String>, files: Vec<String>| {
        let files = Vec::from_iter(files.iter().map(|file| snapshot.join(file)));
        let projector = projector.map(|file| snapshot.join(file));
        Download { model: StoredModel::new(name, Origin::Hub, path, projector, &files), files }
    };
    let mut downloads = Vec::new();
    if let Ok(choice @ Choice::Safetensors(_)) = choose(&offered, Wish { tag: None, file: Some(WEIGHTS) })
        && let Ok(files) = held_files(&choice, &snapshot, &held)
    {
        downloads.push(download(repository.into(), snapshot.clone(), None, files));
    }
    for shards in gguf_models(&held) {
        let name = format!("{repository}:{}", tag_of(&shards[0], &offered));
        downloads.push(download(name, snapshot.join(&shards[0]), choose_projector(&held), shards));
    }
    downloads
}

/// Hidden files are left out, such as those in which macOS keeps attributes.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = folder.read_dir()?.flatten().flat_map(|entry| entry.file_name().into_string());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

fn by_name(mut models: Vec<StoredModel>) -> Vec<StoredModel> {
    models.sort_by(|first, second| first.name.cmp(&second.name));
    models.dedup_by(|later, earlier| later.name == earlier.name);
    models
}
