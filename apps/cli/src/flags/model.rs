//! The flags that name a model.

use std::env;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::ProgressBar;
use itertools::Itertools;
use kvern_models::{Model, ModelFiles, RopeOverrides, Runnable};
use kvern_store::{Hub, Preflight, Progress, Source, StoredModel};

use super::values::split_paths;
use super::{AdapterFlags, OverrideFlag};
use crate::outcome::{Failure, Result};
use crate::progress;

#[derive(Args, Default)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// A GGUF file, a safetensors folder, or a hub name: owner/name[:TAG]
    #[arg(value_name = "MODEL")]
    arguments: Vec<PathBuf>,
    /// The same, as a flag
    #[arg(short, long, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A hub repository; the tag is Q4_K_M by default [-hf]
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO[:TAG]")]
    hf_repo: Vec<String>,
    /// A file in that repository, in place of a tag [-hff]
    #[arg(long, alias = "hff", value_name = "FILE", hide = true)]
    hf_file: Option<String>,
    #[arg(long, alias = "hft", hide = true)]
    hf_token: Option<String>,
    /// Use only what has been downloaded
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    pub overrides: OverrideFlag,
    #[command(flatten)]
    pub adapters: AdapterFlags,
}

impl ModelFlags {
    /// The local path of a model, for a command that has none of these flags.
    pub fn find(name: &Path, overrides: &OverrideFlag) -> Result<PathBuf> {
        Self::default().locate(&Source::PathOrName(name.into()), overrides.is_empty())
    }

    /// Whether they, or their variables, name any.
    pub fn names_any(&self) -> bool {
        self.hf_file.is_some() || self.sources().is_ok()
    }

    /// From now on, nothing is downloaded.
    pub fn go_offline(&mut self) {
        self.offline = true;
    }

    /// The one model that was named, checked and ready to run.
    pub fn open(&self, rope: &RopeOverrides) -> Result<Model> {
        self.open_stored(&self.stored(rope, false)?, rope)
    }

    /// The same in two steps: finding it, with what came with it.
    pub fn stored(&self, rope: &RopeOverrides, wants_projector: bool) -> Result<StoredModel> {
        let source = self.source()?;
        let (path, hub) = (self.locate_runnable(&source, rope)?, self.hub());
        let projector =
            wants_projector.then(|| hub.locate_projector(&source, &path, &mut download_bars())).flatten();
        Ok(StoredModel {
            projector,
            modelfile: hub.modelfile(&source),
            ..StoredModel::at(self.name()?, path)
        })
    }

    /// And opening it, with its adapters.
    pub fn open_stored(&self, stored: &StoredModel, rope: &RopeOverrides) -> Result<Model> {
        self.adapted(self.open_at(&stored.path, rope)?, stored.modelfile.adapter.as_deref())
    }

    pub fn adapted(&self, mut model: Model, came_with: Option<&Path>) -> Result<Model> {
        model.attach(&self.adapters.open(&model, &self.hub(), came_with)?)?;
        Ok(model)
    }

    /// A model with no adapter.
    pub fn open_at(&self, path: &Path, rope: &RopeOverrides) -> Result<Model> {
        let mut files = self.overrides.files(path)?;
        files.override_rope(rope);
        Ok(Model::new(files)?)
    }

    /// Another model, found with the same settings. It keeps its own keys.
    pub fn open_other(&self, name: PathBuf, rope: &RopeOverrides) -> Result<Model> {
        let mut files = ModelFiles::open(self.locate(&Source::PathOrName(name), rope.scaling.is_none())?)?;
        files.override_rope(rope);
        Ok(Model::new(files)?)
    }

    /// What the model was called: a hub name, or the last part of a path.
    pub fn name(&self) -> Result<String> {
        Ok(match self.sources()?.remove(0) {
            Source::PathOrName(path) => match path.file_name().filter(|_| path.exists()) {
                Some(name) => name.to_string_lossy().into(),
                None => path.display().to_string(),
            },
            Source::Hub { name, .. } => name,
        })
    }

    /// The files of the one model that was named, whether or not it can run.
    pub fn files(&self) -> Result<ModelFiles> {
        self.overrides.files(&self.locate(&self.source()?, false)?)
    }

    fn locate_runnable(&self, source: &Source, rope: &RopeOverrides) -> Result<PathBuf> {
        // A model whose own keys would be refused can run with others.
        self.locate(source, self.overrides.is_empty() && rope.scaling.is_none())
    }

    fn source(&self) -> Result<Source> {
        match &self.sources()?[..] {
            [source] => Ok(source.clone()),
            sources => {
                let names = sources.iter().map(|source| match source {
                    Source::PathOrName(path) => format!("{path:?}"),
                    Source::Hub { name, .. } => format!("{name:?}"),
                });
                let names = names.format(" and ");
                Err(Failure::Usage(format!("expected one model, not {names}; text goes in quotes after -p")))
            }
        }
    }

    /// The local path of each model that was named. Commas may separate them, as for llama-bench.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        let sources = self.sources()?.into_iter().flat_map(|source| match source {
            Source::PathOrName(list) => split_paths(&list).into_iter().map(Source::PathOrName).collect(),
            repository => vec![repository],
        });
        sources.map(|source| self.locate(&source, self.overrides.is_empty())).collect()
    }

    /// At least one source. The variables count only if the command line names none.
    fn sources(&self) -> Result<Vec<Source>> {
        let repository = |name: String| Source::Hub { name, file: self.hf_file.clone() };
        let paths = self.arguments.iter().chain(&self.model).cloned().map(Source::PathOrName);
        let mut sources = paths.chain(self.hf_repo.iter().cloned().map(repository)).collect_vec();
        if sources.is_empty() {
            let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
            let named = variable("LLAMA_ARG_HF_REPO").map(|name| repository(name.to_string_lossy().into()));
            sources.extend(named.or_else(|| Some(Source::PathOrName(variable("LLAMA_ARG_MODEL")?.into()))));
        }
        if self.hf_file.is_some() && !sources.iter().any(|source| matches!(source, Source::Hub { .. })) {
            return Err(Failure::Usage("--hf-file needs a repository, given with -hf".into()));
        }
        if sources.is_empty() {
            let kinds = "a GGUF file, a safetensors folder, or a hub name such as owner/name";
            return Err(Failure::Usage(format!("name a model: {kinds}")));
        }
        Ok(sources)
    }

    fn locate(&self, source: &Source, must_run: bool) -> Result<PathBuf> {
        let preflight = must_run.then_some::<&dyn Preflight>(&Runnable);
        Ok(self.hub().locate(source, preflight, &mut download_bars())?)
    }

    pub fn hub(&self) -> Hub {
        let mut hub = Hub::from_env();
        hub.offline |= self.offline;
        hub.token = self.hf_token.clone().or(hub.token);
        hub
    }
}

/// Shows a bar for each file in turn.
pub fn download_bars() -> impl FnMut(Progress) {
    let mut bar: Option<ProgressBar> = None;
    move |Progress { file, done, total }| {
        bar.take_if(|bar| bar.message() != file);
        bar.get_or_insert_with(|| progress::bytes(file, done, total)).set_position(done);
    }
}
