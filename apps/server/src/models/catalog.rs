//! What a server is told about its models, by whoever starts it.

use std::sync::Arc;
use std::time::Duration;

use kvern_runtime::{Claim, Description, Request, Runtime, Transcriber};
use kvern_store::{Hub, StoredModel};

use crate::service::Policy;

/// The models that a server offers. Each call may take long, and an error is a message for a client.
pub trait Catalog: Send + Sync {
    /// All of them, as they are now. No request reaches any other file.
    fn list(&self) -> Vec<StoredModel>;

    /// What one would be like, without a device or its weights.
    fn describe(&self, model: &StoredModel) -> Result<Card, String>;

    /// Does all that can be done before other models make room for it.
    fn open(&self, model: &StoredModel) -> Result<Opened, String>;
}

/// What clients are told of a model.
pub struct Card {
    /// Its sizes and abilities.
    pub description: Description,
    /// The settings that a request starts from.
    pub defaults: Request,
}

/// A model that has passed its checks.
pub struct Opened {
    /// The memory that it needs.
    pub claim: Claim,
    /// How long it stays loaded once it is idle, unless a request says. `None` is for ever.
    pub keep_alive: Option<Duration>,
    /// What clients are told of it.
    pub card: Card,
    /// Reads its weights.
    pub load: Box<dyn FnOnce() -> Result<Loaded, String> + Send>,
}

/// A model on its device.
pub enum Loaded {
    /// One that generates, embeds or ranks.
    Text(Arc<Runtime>, Box<Policy>),
    /// One that transcribes.
    Speech(Arc<Transcriber>),
}

/// Which models a server has, and how it keeps them.
pub struct Hosting {
    /// Where they are found.
    pub catalog: Arc<dyn Catalog>,
    /// Whether any name in a request stands for the first of them.
    pub takes_any_name: bool,
    /// The most that are loaded at once.
    pub most_loaded: usize,
    /// Whether a request loads its model, and not only one to `/models/load`.
    pub loads_on_demand: bool,
    /// Where requests may download and delete models, if they may.
    pub hub: Option<Hub>,
}
