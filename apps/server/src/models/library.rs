//! The latest list of the catalog's models, and their cards.

use std::collections::HashMap;
use std::sync::{Arc, Mutex as SyncMutex, PoisonError};

use kvern_base::{failure, log};
use kvern_store::{Origin, StoredModel};
use tokio::sync::Mutex;

use super::catalog::{Card, Catalog};
use crate::blocking::blocking;
use crate::{Kind, Result};

/// How many names a refusal offers.
const SUGGESTIONS: usize = 20;

/// A card, or why the model cannot run.
pub type Described = std::result::Result<Arc<Card>, String>;

pub struct Library {
    catalog: Arc<dyn Catalog>,
    takes_any_name: bool,
    latest: SyncMutex<Arc<[StoredModel]>>,
    /// By name. A card holds only while the model's files are as they were.
    cards: SyncMutex<HashMap<String, (StoredModel, Described)>>,
    /// Each kind of work takes one thread at most, however many requests want it.
    listing: Mutex<()>,
    describing: Mutex<()>,
}

impl Library {
    pub fn new(catalog: Arc<dyn Catalog>, takes_any_name: bool) -> Self {
        Self {
            latest: SyncMutex::new(catalog.list().into()),
            catalog,
            takes_any_name,
            cards: SyncMutex::default(),
            listing: Mutex::default(),
            describing: Mutex::default(),
        }
    }

    /// The models as they are now.
    pub async fn list(&self) -> Result<Arc<[StoredModel]>> {
        let (_turn, catalog) = (self.listing.lock().await, self.catalog.clone());
        let models: Arc<[StoredModel]> = blocking(move || Ok(catalog.list().into())).await?;
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = models.clone();
        Ok(models)
    }

    /// The full name that `name` had in the latest list, which takes no look at the disk.
    pub fn recall(&self, name: Option<&str>) -> Option<String> {
        let models = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.choose(&models, name).map(|model| model.name.clone())
    }

    pub async fn find(&self, name: Option<&str>) -> Result<StoredModel> {
        let models = self.list().await?;
        self.choose(&models, name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(models.iter().take(SUGGESTIONS).map(|model| model.name.as_str()));
            let offer = match models.len() {
                0 => "this server has no models; kvern pull downloads one".into(),
                1..=SUGGESTIONS => format!("this server has {}", names.join(", ")),
                _ => format!("this server has {}, and more at /v1/models", names.join(", ")),
            };
            match name {
                Some(name) => Kind::NotFound.error(format!("model '{name:.200}' not found; {offer}")),
                None => Kind::Invalid.error(format!("model is required; {offer}")),
            }
        })
    }

    /// With their cards. The hub's cache is shared with other programs, so what kvern cannot run of that is left out.
    pub async fn offered(&self) -> Result<Vec<(StoredModel, Described)>> {
        let mut offered = Vec::new();
        for model in self.list().await?.iter() {
            match self.describe(model).await? {
                Err(_) if model.origin == Origin::Hub => {}
                card => offered.push((model.clone(), card)),
            }
        }
        Ok(offered)
    }

    pub async fn describe(&self, model: &StoredModel) -> Result<Described> {
        if let Some(card) = self.known(model) {
            return Ok(card);
        }
        let (_turn, catalog, own) = (self.describing.lock().await, self.catalog.clone(), model.clone());
        // Another request may have had its turn meanwhile.
        if let Some(card) = self.known(model) {
            return Ok(card);
        }
        let card =
            blocking(move || Ok(failure::catch(|| catalog.describe(&own)).flatten().map(Arc::new))).await?;
        _ = card.as_ref().inspect_err(|cause| log::debug!("{} cannot be served: {cause}", model.name));
        self.remember(model, card.clone());
        Ok(card)
    }

    pub fn remember(&self, model: &StoredModel, card: Described) {
        self.cards
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(model.name.clone(), (model.clone(), card));
    }

    fn known(&self, model: &StoredModel) -> Option<Described> {
        let cards = self.cards.lock().unwrap_or_else(PoisonError::into_inner);
        cards.get(&model.name).filter(|(described, _)| described == model).map(|(_, card)| card.clone())
    }

    fn choose<'m>(&self, models: &'m [StoredModel], name: Option<&str>) -> Option<&'m StoredModel> {
        match (name, models) {
            _ if self.takes_any_name => models.first(),
            (Some(name), _) => StoredModel::find(models, name),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }
}
