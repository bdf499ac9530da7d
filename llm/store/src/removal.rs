//! Deleting a model from the hub's cache.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::cache::Cache;
use crate::error::Fault;
use crate::listing::downloads;
use crate::stored::{Origin, StoredModel};
use crate::{Hub, LocateError};

impl Hub {
    /// Deletes the files of one downloaded model, and returns what it was. Its projector goes with the last model of its
    /// repository. A name that could mean several is refused.
    pub fn remove(&self, name: &str) -> Result<StoredModel, LocateError> {
        self.remove_named(name).map_err(|fault| fault.about(name))
    }

    fn remove_named(&self, name: &str) -> Result<StoredModel, Fault> {
        let (root, models) = (self.cache.as_ref().ok_or(Fault::NoCache)?, self.list());
        let model = match StoredModel::matching(&models, name)[..] {
            [] => return Err(Fault::NotDownloaded),
            [only] if only.origin == Origin::Ollama => return Err(Fault::OfOllama),
            [only] => only,
            ref several => {
                let names = Vec::from_iter(several.iter().map(|model| model.name.as_str()));
                return Err(Fault::Choice(format!(
                    "several models have that name; choose one of {}",
                    names.join(", ")
                )));
            }
        };
        let repository = model.name.split(':').next().unwrap_or_default();
        let (doomed, kept): (Vec<_>, Vec<_>) =
            downloads(root, repository).into_iter().partition(|download| download.model.path == model.path);
        let mut files: HashSet<PathBuf> = doomed.into_iter().flat_map(|download| download.files).collect();
        if kept.iter().all(|download| download.model.projector.is_none()) {
            files.extend(model.projector.clone());
        }
        Cache::new(root, repository).remove(&files)?;
        Ok(model.clone())
    }
}
