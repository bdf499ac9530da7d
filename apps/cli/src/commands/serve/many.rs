//! A server that was given no model, and so offers all that it finds.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clap::Args;
use kvern_base::log;
use kvern_devices::{SharedThreads, free_memory};
use kvern_plan::Backend;
use kvern_server::{Card, Catalog, Host, Hosting, Opened};
use kvern_store::{Hub, StoredModel, list_folder};

use super::Settings;
use super::network::NetworkFlags;
use super::presets::{Preset, Presets};
use crate::flags::Surroundings;
use crate::flags::values::{count, size};
use crate::outcome::{Failure, Result};

/// How long a model stays loaded once it is idle, as in Ollama.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct ManyFlags {
    /// With no model: serve those in this folder, and not the downloaded ones
    #[arg(long, value_name = "DIR")]
    models_dir: Option<PathBuf>,
    /// An INI file with flags for each model
    #[arg(long, value_name = "FILE", hide = true)]
    models_preset: Option<PathBuf>,
    /// The most models that are loaded at once; 0 is no limit
    #[arg(long, value_name = "N", value_parser = count, default_value_t = 4, hide = true)]
    models_max: usize,
    /// What all models may take of each device's memory [default: nine tenths of what is free]
    #[arg(long, value_name = "MIB", value_parser = size, hide = true)]
    models_memory: Option<u64>,
    /// What they leave free of it, in place of a tenth
    #[arg(long, value_name = "MIB", value_parser = size, hide = true)]
    models_memory_margin: Option<u64>,
    /// Load a model only at /models/load
    #[arg(long, hide = true)]
    no_models_autoload: bool,
    /// Let requests download and delete models
    #[arg(long, conflicts_with = "models_dir", hide = true)]
    allow_model_changes: bool,
}

struct ManyModels {
    flags: ManyFlags,
    hub: Hub,
    presets: Presets,
    /// The latest list. A model is listed before it is described or opened, so those need not list the disk again.
    listed: Mutex<Vec<StoredModel>>,
    common: Surroundings,
    threads: SharedThreads,
    /// By the names of the back ends. Each is measured before any model is on it.
    budgets: Mutex<HashMap<String, u64>>,
    /// The same for a device whose memory is the host's.
    host_memory: u64,
}

impl ManyFlags {
    /// Fails if any is given that makes no sense beside one model.
    pub fn refuse(&self) -> Result {
        if self.models_dir.is_some() || self.models_preset.is_some() || self.allow_model_changes {
            let flags = "--models-dir, --models-preset and --allow-model-changes";
            return Err(Failure::Usage(format!("{flags} are for a server that is given no model")));
        }
        Ok(())
    }

    /// The server, and the names of the models to load at once.
    pub fn host(
        self,
        network: &NetworkFlags,
        settings: Settings,
        common: Surroundings,
        command_line: &[OsString],
    ) -> Result<(Host, Vec<String>)> {
        let threads = SharedThreads::of(&settings.served.compute.cpu_options())?;
        settings.served.compute.backend_sharing(&threads)?;
        if let Some(folder) = &self.models_dir {
            list_folder(folder)
                .map_err(|error| Failure::Failed(format!("cannot read {}: {error}", folder.display())))?;
        }
        let (hub, server) = (settings.served.model.hub(), network.listen()?);
        let presets = Presets::read(self.models_preset.as_deref(), settings, command_line)?;
        let most_loaded = if self.models_max == 0 { usize::MAX } else { self.models_max };
        let (loads_on_demand, changeable) =
            (!self.no_models_autoload, self.allow_model_changes.then(|| hub.clone()));
        let common = Surroundings { keep_alive: Some(KEEP_ALIVE), ..common };
        let (listed, budgets, host_memory) = (Mutex::default(), Mutex::default(), free_memory());
        let catalog =
            Arc::new(ManyModels { flags: self, hub, presets, listed, common, threads, budgets, host_memory });
        let models = catalog.list();
        catalog.report(&models);
        let mut early = catalog.presets.early(&models);
        if early.len() > most_loaded {
            log::warn!("load-on-startup holds for {} models, but --models-max is {most_loaded}", early.len());
            early.truncate(most_loaded);
        }
        let hosting =
            Hosting { catalog, takes_any_name: false, most_loaded, loads_on_demand, hub: changeable };
        Ok((server.host(hosting, None).map_err(Failure::Failed)?, early))
    }
}

impl ManyModels {
    fn report(&self, models: &[StoredModel]) {
        for Preset { name, .. } in
            self.presets.named.iter().filter(|preset| StoredModel::find(models, &preset.name).is_none())
        {
            log::warn!("the preset [{name}] is for no model that is here");
        }
        match (models.len(), &self.flags.models_dir) {
            (0, Some(folder)) => log::warn!("there is no model in {} yet", folder.display()),
            (0, None) => log::warn!("there is no model yet; kvern pull downloads one"),
            (count, _) => log::info!("models found: {count}"),
        }
    }

    fn settings(&self, model: &StoredModel) -> &Settings {
        self.presets.settings_of(model, &self.listed.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn budget(&self, backend: &dyn Backend) -> u64 {
        let measure = || {
            let free = backend.free_memory().unwrap_or(self.host_memory);
            let usable = free.saturating_sub(self.flags.models_memory_margin.unwrap_or(free / 10));
            self.flags.models_memory.unwrap_or(usable)
        };
        *self
            .budgets
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(backend.name().into())
            .or_insert_with(measure)
    }
}

impl Catalog for ManyModels {
    fn list(&self) -> Vec<StoredModel> {
        let mut models = Vec::from_iter(self.presets.named.iter().filter_map(|preset| preset.model.clone()));
        let found = match &self.flags.models_dir {
            Some(folder) => list_folder(folder).unwrap_or_default(),
            None => self.hub.list(),
        };
        for model in found {
            if models.iter().all(|earlier| earlier.name != model.name) {
                models.push(model);
            }
        }
        self.listed.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&models);
        models
    }

    fn describe(&self, model: &StoredModel) -> std::result::Result<Card, String> {
        self.settings(model).served.describe(model, false).map_err(Failure::into_message)
    }

    fn open(&self, model: &StoredModel) -> std::result::Result<Opened, String> {
        let settings = self.settings(model);
        let backend =
            settings.served.compute.backend_sharing(&self.threads).map_err(Failure::into_message)?;
        let surroundings =
            Surroundings { budget: Some(self.budget(&*backend)), ..settings.surroundings(&self.common) };
        settings.served.open(model, backend, surroundings).map_err(Failure::into_message)
    }
}
