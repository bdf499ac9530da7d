//! All that is known of one model at one moment, for the routes that describe it.

use std::time::{Duration, Instant};

use kvern_runtime::{Claim, Load};
use kvern_store::StoredModel;

use super::Models;
use super::catalog::Card;
use super::library::Described;
use super::residents::Resident;
use crate::{Error, Result};

pub struct Entry {
    pub model: StoredModel,
    pub described: Described,
    pub loaded: Option<Residence>,
    /// Whether requests wait for it to load.
    pub is_awaited: bool,
}

/// What is known only of a model that is loaded.
pub struct Residence {
    pub claim: Claim,
    pub load: Load,
    /// How long it will stay if no more requests come. `None` is for ever.
    pub time_left: Option<Duration>,
    /// The one in use, which may stand in for its own.
    pub template: Option<String>,
    context: Option<usize>,
    sees: bool,
}

impl Entry {
    pub async fn find(models: &Models, name: Option<&str>) -> Result<Self> {
        let model = models.library.find(name).await?;
        let described = models.library.describe(&model).await?;
        Ok(Self::new(models, model, described))
    }

    /// All that a server offers.
    pub async fn all(models: &Models) -> Result<Vec<Self>> {
        let offered = models.library.offered().await?;
        Ok(offered.into_iter().map(|(model, described)| Self::new(models, model, described)).collect())
    }

    /// Those that are loaded.
    pub fn resident(models: &Models) -> Vec<Self> {
        let entry = |resident: &Resident| Self {
            model: resident.model.clone(),
            described: Ok(resident.card.clone()),
            loaded: Some(Residence::of(resident)),
            is_awaited: false,
        };
        models.residents().all.iter().map(entry).collect()
    }

    fn new(models: &Models, model: StoredModel, described: Described) -> Self {
        let residents = models.residents();
        let resident = residents.all.iter().find(|resident| resident.model.name == model.name);
        let is_awaited = residents.awaited.contains(&model.name);
        Self { model, described, loaded: resident.map(Residence::of), is_awaited }
    }

    pub fn card(&self) -> Result<&Card> {
        self.described.as_deref().map_err(|cause| Error::cannot_load(&self.model.name, cause))
    }

    /// Until the model is loaded, it is not known whether memory holds as many.
    pub fn context(&self) -> Option<usize> {
        let of_card = || Some(self.described.as_ref().ok()?.description.context);
        self.loaded.as_ref().and_then(|loaded| loaded.context).or_else(of_card)
    }

    /// Likewise, whether its projector fits.
    pub fn sees(&self) -> bool {
        let of_card = || self.described.as_ref().is_ok_and(|card| card.description.sees);
        self.loaded.as_ref().map_or_else(of_card, |loaded| loaded.sees)
    }
}

impl Residence {
    fn of(resident: &Resident) -> Self {
        let runtime = resident.served.runtime();
        let until_expiry = resident.expiry().map(|expiry| expiry.saturating_duration_since(Instant::now()));
        Self {
            claim: resident.claim.clone(),
            load: resident.served.load(),
            time_left: until_expiry.or(resident.keep_alive),
            template: runtime.and_then(|runtime| runtime.chat_template()).map(String::from),
            context: runtime.map(|runtime| runtime.context()),
            sees: runtime.is_some_and(|runtime| runtime.sees()),
        }
    }
}
