//! The models that are loaded, and the leases that keep them so.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kvern_runtime::{Claim, Tenant};
use kvern_store::StoredModel;
use tokio::sync::watch;

use super::catalog::Card;
use crate::service::{Served, Service, SpeechService};
use crate::{Kind, Result};

/// Every change wakes those who wait for one. A lease must not be dropped during one.
pub type Register = watch::Sender<Residents>;

#[derive(Default)]
pub struct Residents {
    pub all: Vec<Resident>,
    /// The names of those that requests wait for, in the order that they will load.
    pub awaited: Vec<String>,
    /// How many have left `all`, and still hold their memory.
    pub unloading: usize,
}

pub struct Resident {
    pub model: StoredModel,
    pub card: Arc<Card>,
    pub claim: Claim,
    pub served: Arc<Served>,
    pub fate: Fate,
    /// How long it stays once it is idle. `None` is for ever.
    pub keep_alive: Option<Duration>,
    usual_keep_alive: Option<Duration>,
    leases: usize,
    /// When it was last asked for, or was last left idle.
    last_used: Instant,
}

/// One that is leaving takes no new requests, and is unloaded after its last.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Stays,
    /// It leaves for another model, unless a better one to leave is found first.
    MakesRoom,
    /// It has failed, or its files have changed.
    Retired,
}

/// A request's hold on its model, which is not unloaded until every clone is dropped.
pub struct Lease<T = Service> {
    /// This is dropped before the hold, so a request never has to free a model.
    service: Arc<T>,
    hold: Arc<Hold>,
    pub card: Arc<Card>,
    /// When the request asked for its model.
    pub asked: Instant,
    /// How long it then waited.
    pub waited: Duration,
}

struct Hold {
    register: Register,
    name: String,
}

impl Resident {
    pub fn new(
        model: StoredModel,
        card: Arc<Card>,
        claim: Claim,
        served: Served,
        keep_alive: Option<Duration>,
    ) -> Self {
        let (served, last_used) = (Arc::new(served), Instant::now());
        Self {
            model,
            card,
            claim,
            served,
            fate: Fate::Stays,
            keep_alive,
            usual_keep_alive: keep_alive,
            leases: 0,
            last_used,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.leases > 0
    }

    /// When it is to be unloaded, if it is idle and ever is.
    pub fn expiry(&self) -> Option<Instant> {
        let keep_alive = if self.fate == Fate::Stays { self.keep_alive } else { Some(Duration::ZERO) };
        self.last_used.checked_add(keep_alive.filter(|_| !self.is_busy())?)
    }
}

impl Residents {
    pub fn named(&mut self, name: &str) -> Option<&mut Resident> {
        self.all.iter_mut().find(|resident| resident.model.name == name)
    }

    /// A lease on a model that is loaded and stays. `register` is the one that holds these.
    pub fn lease(&mut self, name: &str, register: &Register) -> Option<Lease<Served>> {
        let resident = self.named(name).filter(|resident| resident.fate == Fate::Stays)?;
        (resident.leases, resident.last_used) = (resident.leases + 1, Instant::now());
        // Whoever wanted it gone spoke only for the requests before this.
        if resident.keep_alive == Some(Duration::ZERO) {
            resident.keep_alive = resident.usual_keep_alive;
        }
        Some(Lease {
            service: resident.served.clone(),
            hold: Arc::new(Hold { register: register.clone(), name: name.into() }),
            card: resident.card.clone(),
            asked: resident.last_used,
            waited: Duration::ZERO,
        })
    }

    /// Has just those leave that must for `claim`, or with `None` has them stay. Returns whether any fate has changed.
    pub fn make_room(&mut self, claim: Option<&Claim>, most: usize) -> bool {
        let mut staying =
            Vec::from_iter(self.all.iter_mut().filter(|resident| resident.fate != Fate::Retired));
        let tenants = staying.iter().map(|it| Tenant {
            claim: &it.claim,
            is_busy: it.is_busy(),
            last_used: it.last_used,
        });
        let evicted = claim.map(|claim| claim.evictions(&Vec::from_iter(tenants), most)).unwrap_or_default();
        let mut has_changed = false;
        for (index, resident) in staying.iter_mut().enumerate() {
            let fate = if evicted.contains(&index) { Fate::MakesRoom } else { Fate::Stays };
            has_changed |= std::mem::replace(&mut resident.fate, fate) != fate;
        }
        has_changed
    }

    /// Whether all that were to leave have gone.
    pub fn is_settled(&self) -> bool {
        self.unloading == 0 && self.all.iter().all(|resident| resident.fate == Fate::Stays)
    }
}

impl Lease<Served> {
    pub fn text(self) -> Result<Lease> {
        match &*self.service {
            Served::Text(service) => Ok(self.narrowed(service)),
            Served::Speech(_) => {
                Err(Kind::Unsupported.error("this model only transcribes, at /v1/audio/transcriptions"))
            }
        }
    }

    pub fn speech(self) -> Result<Lease<SpeechService>> {
        match &*self.service {
            Served::Text(service) => Err(service.lacks("transcription")),
            Served::Speech(service) => Ok(self.narrowed(service)),
        }
    }
}

impl<T> Lease<T> {
    /// Sets how long the model stays loaded once it is idle. `None` is for ever.
    pub fn keep_alive(&self, duration: Option<Duration>) {
        self.hold.change(|resident| resident.keep_alive = duration);
    }

    fn narrowed<U>(&self, service: &Arc<U>) -> Lease<U> {
        let Self { hold, card, asked, waited, .. } = self;
        Lease {
            service: service.clone(),
            hold: hold.clone(),
            card: card.clone(),
            asked: *asked,
            waited: *waited,
        }
    }
}

impl<T> Clone for Lease<T> {
    fn clone(&self) -> Self {
        self.narrowed(&self.service)
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.service
    }
}

impl Hold {
    fn change(&self, change: impl FnOnce(&mut Resident)) {
        self.register
            .send_modify(|residents| change(residents.named(&self.name).expect("a leased model is loaded")));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.change(|resident| {
            resident.leases -= 1;
            if resident.leases == 0 {
                resident.last_used = Instant::now();
            }
        });
    }
}
