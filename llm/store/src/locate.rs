//! From what the user called a model to a local path.

use std::path::{Path, PathBuf};

use kvern_base::log;

use crate::cache::Cache;
use crate::choose::choose_projector;
use crate::error::Fault;
use crate::fetch::fetch;
use crate::file_names::ADAPTER_WEIGHTS;
use crate::name::Name;
use crate::{Hub, LocateError, Modelfile, Preflight, Progress, Snapshot, StoredModel};

/// How the user named a model.
#[derive(Clone, Debug)]
pub enum Source {
    /// A path or, if nothing is there, the name of a model in Ollama's store or a hub name: `owner/name[:TAG]`.
    PathOrName(PathBuf),
    /// A repository, as `-hf` and `--hf-file` give it.
    Hub {
        /// `owner/name[:TAG]`.
        name: String,
        /// A file in the repository, which takes the place of the tag.
        file: Option<String>,
    },
}

impl Hub {
    /// The local path of a model. Only the files that it needs and the cache lacks are downloaded, and no weights if
    /// `preflight` refuses it.
    pub fn locate(
        &self,
        source: &Source,
        preflight: Option<&dyn Preflight>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, LocateError> {
        if let Some(model) = self.in_ollama(source) {
            return model.check().map(|()| model.path);
        }
        match source {
            Source::Hub { name, file } => Name::parse(name)
                .ok_or(Fault::BadName)
                .and_then(|name| fetch(self, name, file.as_deref(), preflight, progress))
                .map_err(|fault| fault.about(name)),
            Source::PathOrName(path) => self.path_or_download(path, None, preflight, progress),
        }
    }

    /// The local path of an adapter: `name` itself, or the PEFT folder or GGUF file in the repository of that name.
    pub fn locate_adapter(
        &self,
        name: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, LocateError> {
        self.path_or_download(name, Some(ADAPTER_WEIGHTS), None, progress)
    }

    /// The local path of the image projector that the repository of a GGUF model offers. `model` is what
    /// [`locate`](Self::locate) gave for `source`. One that cannot be had only brings a warning.
    pub fn locate_projector(
        &self,
        source: &Source,
        model: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Option<PathBuf> {
        if let Some(model) = self.in_ollama(source) {
            return model.projector;
        }
        let name = match source {
            Source::Hub { name, .. } => name.clone(),
            Source::PathOrName(path) if path != model => path.to_str()?.into(),
            Source::PathOrName(_) => return None,
        };
        let listing = model.ancestors().skip(1).find_map(Snapshot::of)?.listing()?;
        let file = Some(choose_projector(&listing)?.clone());
        let located = self.locate(&Source::Hub { name, file }, None, progress);
        located.inspect_err(|error| log::warn!("going on without pictures: {error}")).ok()
    }

    /// Downloads a model and any projector, unless the cache has them as the hub does. `name` is never taken as a path.
    pub fn pull(
        &self,
        name: &str,
        preflight: &dyn Preflight,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<StoredModel, LocateError> {
        let source = Source::Hub { name: name.into(), file: None };
        let path = self.locate(&source, Some(preflight), progress)?;
        self.locate_projector(&source, &path, progress);
        self.list().into_iter().find(|model| model.path == path).ok_or_else(|| Fault::NotCached.about(name))
    }

    /// The defaults that Ollama keeps with a model, if `source` is one of its.
    pub fn modelfile(&self, source: &Source) -> Modelfile {
        self.in_ollama(source).map(|model| model.modelfile).unwrap_or_default()
    }

    /// `path` itself, or if nothing is there, what the repository of that name offers.
    fn path_or_download(
        &self,
        path: &Path,
        file: Option<&str>,
        preflight: Option<&dyn Preflight>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, LocateError> {
        // Opening it will explain any other trouble, such as a folder that may not be read.
        if !matches!(path.try_exists(), Ok(false)) {
            return Ok(path.into());
        }
        let Some(name) = Name::in_place_of(path) else {
            // Such as `llama3.2`.
            let is_bare = path.components().count() == 1 && path.extension().is_none_or(|it| it != "gguf");
            return Err(if is_bare { Fault::NoOwner } else { Fault::NoSuchPath }.about(path.display()));
        };
        let fetched = fetch(self, name, file, preflight, progress);
        fetched.map_err(|fault| fault.after_looking_for_a_path().about(path.display()))
    }

    /// A path comes first, and so does a repository that is in the hub's cache.
    fn in_ollama(&self, source: &Source) -> Option<StoredModel> {
        let Source::PathOrName(path) = source else { return None };
        let name = path.to_str().filter(|_| matches!(path.try_exists(), Ok(false)))?;
        let model = StoredModel::find(&self.list_ollama(), name)?.clone();
        let cache =
            Name::parse(name).zip(self.cache.as_ref()).map(|(name, root)| Cache::new(root, name.repository));
        cache.and_then(|cache| cache.current()).is_none().then_some(model)
    }
}
