//! The catalog of a server or a batch that was given its model.

use std::sync::Arc;

use kvern_plan::Backend;
use kvern_server::{Card, Catalog, Hosting, Opened};
use kvern_store::StoredModel;

use crate::flags::{ServedFlags, Surroundings};
use crate::outcome::{Failure, Result};

pub struct OneModel {
    pub model: StoredModel,
    flags: ServedFlags,
    surroundings: Surroundings,
}

impl OneModel {
    /// Finds the model, and opens it for the first time. Only that may download anything.
    pub fn open(
        mut flags: ServedFlags,
        backend: Box<dyn Backend>,
        surroundings: Surroundings,
    ) -> Result<(Self, Opened)> {
        let model = flags.find_model()?;
        let opened = flags.open(&model, backend, surroundings.clone())?;
        flags.model.go_offline();
        Ok((Self { model, flags, surroundings }, opened))
    }

    pub fn hosting(self) -> Hosting {
        Hosting {
            catalog: Arc::new(self),
            takes_any_name: true,
            most_loaded: 1,
            loads_on_demand: true,
            hub: None,
        }
    }
}

impl Catalog for OneModel {
    fn list(&self) -> Vec<StoredModel> {
        vec![self.model.clone()]
    }

    fn describe(&self, model: &StoredModel) -> std::result::Result<Card, String> {
        self.flags.describe(model, true).map_err(Failure::into_message)
    }

    fn open(&self, model: &StoredModel) -> std::result::Result<Opened, String> {
        let backend = self.flags.compute.backend();
        backend
            .and_then(|backend| self.flags.open(model, backend, self.surroundings.clone()))
            .map_err(Failure::into_message)
    }
}
