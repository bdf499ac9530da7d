//! Loads models as requests ask for them, one at a time, and unloads those that are idle or in the way.

mod catalog;
mod entry;
mod library;
mod residents;

use std::collections::HashMap;
use std::sync::{Arc, Mutex as SyncMutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kvern_base::{failure, log};
use kvern_runtime::Claim;
use kvern_store::StoredModel;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::blocking::blocking;
use crate::metrics::Metrics;
use crate::service::{Served, Service, SpeechService};
use crate::{Error, Kind, Result, heap};
pub use catalog::{Card, Catalog, Hosting, Loaded, Opened};
pub use entry::Entry;
use library::Library;
pub use residents::Lease;
use residents::{Fate, Register, Resident, Residents};

type Waiter = oneshot::Sender<Result<Lease<Served>>>;

pub struct Models {
    pub library: Library,
    pub hosting: Hosting,
    /// The message of the latest internal failure of a model's thread, once there has been one.
    pub crash: watch::Sender<Option<String>>,
    register: Arc<Register>,
    /// The requests for each model that is not loaded. One load serves them all.
    waiters: SyncMutex<HashMap<String, Vec<Waiter>>>,
    /// Loads take this in the order that they were asked for.
    loading: Mutex<()>,
    metrics: Arc<Metrics>,
}

impl Models {
    pub fn new(hosting: Hosting, metrics: Arc<Metrics>) -> Self {
        Self {
            library: Library::new(hosting.catalog.clone(), hosting.takes_any_name),
            hosting,
            crash: watch::Sender::default(),
            register: Arc::default(),
            waiters: SyncMutex::default(),
            loading: Mutex::default(),
            metrics,
        }
    }

    /// What is loaded, and what waits to be. It must not be kept across an await.
    pub fn residents(&self) -> watch::Ref<'_, Residents> {
        self.register.borrow()
    }

    /// The model for a request, once it is loaded.
    pub async fn lease(self: &Arc<Self>, name: Option<&str>) -> Result<Lease<Served>> {
        self.lease_if(name, self.hosting.loads_on_demand).await
    }

    /// The same, even if requests do not load their models.
    pub async fn load(self: &Arc<Self>, name: Option<&str>) -> Result<Lease<Served>> {
        self.lease_if(name, true).await
    }

    /// Has a model unloaded after its last request. If it has none, this waits for that.
    pub async fn unload(&self, name: Option<&str>) -> Result<()> {
        let name = match self.library.recall(name) {
            Some(name) => name,
            None => self.library.find(name).await?.name,
        };
        self.register.send_modify(|residents| {
            if let Some(resident) = residents.named(&name) {
                resident.keep_alive = Some(Duration::ZERO);
            }
        });
        let is_due =
            |it: &Resident| it.model.name == name && it.keep_alive == Some(Duration::ZERO) && !it.is_busy();
        self.until(|residents| residents.unloading == 0 && !residents.all.iter().any(is_due)).await;
        Ok(())
    }

    /// Has the models leave whose files have been deleted or replaced.
    pub async fn retire_outdated(&self) -> Result<()> {
        let listed = self.library.list().await?;
        self.register.send_modify(|residents| {
            let outdated = residents.all.iter_mut().filter(|resident| !listed.contains(&resident.model));
            outdated.for_each(|resident| resident.fate = Fate::Retired);
        });
        Ok(())
    }

    /// Waits until no request has a model, or waits for one.
    pub async fn idle(&self) {
        self.until(|residents| residents.awaited.is_empty() && !residents.all.iter().any(Resident::is_busy))
            .await;
    }

    /// Unloads each model as it expires, and never returns.
    pub async fn unload_expired(self: Arc<Self>) {
        let mut changes = self.register.subscribe();
        loop {
            let next = changes.borrow_and_update().all.iter().filter_map(Resident::expiry).min();
            let wait = next.map_or(Duration::MAX, |next| next.saturating_duration_since(Instant::now()));
            if !wait.is_zero() {
                _ = timeout(wait, changes.changed()).await;
                continue;
            }
            let mut expired = Vec::new();
            self.register.send_modify(|Residents { all, unloading, .. }| {
                expired.extend(
                    all.extract_if(.., |it| it.expiry().is_some_and(|expiry| expiry <= Instant::now())),
                );
                *unloading = expired.len();
            });
            for resident in expired {
                self.metrics.count_unload(resident.served.load());
                // This waits for the model's thread.
                _ = spawn_blocking(move || drop(resident.served)).await;
                _ = spawn_blocking(heap::trim).await;
                log::info!("unloaded {}", resident.model.name);
            }
            self.register.send_modify(|residents| residents.unloading = 0);
        }
    }

    /// Trims the heap soon after any request has come or gone, and never returns.
    pub async fn trim_heap(self: Arc<Self>) {
        const PAUSE: Duration = Duration::from_secs(1);
        let mut changes = self.register.subscribe();
        while changes.changed().await.is_ok() {
            sleep(PAUSE).await;
            _ = spawn_blocking(heap::trim).await;
        }
    }

    /// Reads a model's weights on this thread, and makes it resident.
    pub fn settle(&self, model: &StoredModel, opened: Opened) -> std::result::Result<Lease<Served>, String> {
        let Opened { claim, keep_alive, card, load } = opened;
        let served = match load()? {
            Loaded::Text(runtime, policy) => Served::Text(Arc::new(Service::new(
                runtime,
                *policy,
                self.metrics.clone(),
                self.crash_handler(&model.name),
            ))),
            Loaded::Speech(transcriber) => Served::Speech(Arc::new(SpeechService::new(transcriber))),
        };
        let (card, mut lease) = (Arc::new(card), None);
        self.library.remember(model, Ok(card.clone()));
        self.metrics.count_load();
        self.register.send_modify(|residents| {
            residents.all.push(Resident::new(model.clone(), card, claim, served, keep_alive));
            lease = residents.lease(&model.name, &self.register);
        });
        Ok(lease.expect("it has just been loaded"))
    }

    async fn lease_if(self: &Arc<Self>, name: Option<&str>, may_load: bool) -> Result<Lease<Served>> {
        let asked = Instant::now();
        if let Some(lease) = self.library.recall(name).and_then(|name| self.try_lease(&name)) {
            return Ok(lease);
        }
        let model = self.library.find(name).await?;
        let mut lease = match self.try_lease(&model.name) {
            Some(lease) => lease,
            None if may_load => self.await_load(model).await.map_err(|_| Error::stopping())??,
            None => {
                return Err(
                    Kind::Invalid.error(format!("{} is not loaded; /models/load loads it", model.name))
                );
            }
        };
        (lease.asked, lease.waited) = (asked, asked.elapsed());
        Ok(lease)
    }

    fn try_lease(&self, name: &str) -> Option<Lease<Served>> {
        let mut lease = None;
        self.register.send_modify(|residents| lease = residents.lease(name, &self.register));
        lease
    }

    /// The load is a task of its own, so that no client's leaving cuts it short.
    fn await_load(self: &Arc<Self>, model: StoredModel) -> oneshot::Receiver<Result<Lease<Served>>> {
        let ((waiter, outcome), mut waiters) = (oneshot::channel(), self.waiters());
        if let Some(earlier) = waiters.get_mut(&model.name) {
            earlier.retain(|waiter| !waiter.is_closed());
            earlier.push(waiter);
            return outcome;
        }
        waiters.insert(model.name.clone(), vec![waiter]);
        self.register.send_modify(|residents| residents.awaited.push(model.name.clone()));
        let models = self.clone();
        tokio::spawn(async move {
            let _turn = models.loading.lock().await;
            let loaded = models.load_in_turn(&model).await;
            let waiters = models.waiters().remove(&model.name).unwrap_or_default();
            if let Some(loaded) = loaded.transpose() {
                waiters.into_iter().for_each(|waiter| _ = waiter.send(loaded.clone()));
            }
            models.register.send_modify(|residents| {
                residents.awaited.retain(|name| *name != model.name);
                residents.make_room(None, 0);
            });
        });
        outcome
    }

    /// `None` if all who wanted the model have left before any other had to go for it.
    async fn load_in_turn(self: &Arc<Self>, model: &StoredModel) -> Result<Option<Lease<Served>>> {
        // It may have been leaving for a model that found other room.
        if let Some(lease) = self.try_lease(&model.name) {
            return Ok(Some(lease));
        }
        let failed = |cause: String| Error::cannot_load(&model.name, &cause);
        let (catalog, own) = (self.hosting.catalog.clone(), model.clone());
        let opened =
            blocking(move || Ok(failure::catch(|| catalog.open(&own)).flatten())).await?.map_err(failed)?;
        if !self.make_room(&model.name, &opened.claim).await {
            return Ok(None);
        }
        let (models, own, started) = (self.clone(), model.clone(), Instant::now());
        let lease = blocking(move || Ok(failure::catch(|| models.settle(&own, opened)).flatten()))
            .await?
            .map_err(failed)?;
        log::info!("loaded {} in {:.1} s", model.name, started.elapsed().as_secs_f32());
        Ok(Some(lease))
    }

    /// Returns whether any request still wants the model.
    async fn make_room(&self, name: &str, claim: &Claim) -> bool {
        /// How often it looks whether they have all left.
        const PATIENCE: Duration = Duration::from_millis(100);
        let mut changes = self.register.subscribe();
        while self.waiters()[name].iter().any(|waiter| !waiter.is_closed()) {
            self.register
                .send_if_modified(|residents| residents.make_room(Some(claim), self.hosting.most_loaded));
            if changes.borrow_and_update().is_settled() {
                return true;
            }
            _ = timeout(PATIENCE, changes.changed()).await;
        }
        false
    }

    fn crash_handler(&self, name: &str) -> impl Fn(&str) + Send + Sync + use<> {
        // The register holds the model, and that holds this.
        let register = Arc::downgrade(&self.register);
        let (crash, name) = (self.crash.clone(), name.to_owned());
        move |message| {
            let Some(register) = register.upgrade() else { return };
            register.send_modify(|residents| {
                if let Some(resident) = residents.named(&name) {
                    resident.fate = Fate::Retired;
                }
            });
            crash.send_replace(Some(message.into()));
        }
    }

    async fn until(&self, condition: impl FnMut(&Residents) -> bool) {
        _ = self.register.subscribe().wait_for(condition).await;
    }

    fn waiters(&self) -> MutexGuard<'_, HashMap<String, Vec<Waiter>>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Empty;

    impl Catalog for Empty {
        fn list(&self) -> Vec<StoredModel> {
            Vec::new()
        }

        fn describe(&self, _: &StoredModel) -> std::result::Result<Card, String> {
            unreachable!()
        }

        fn open(&self, _: &StoredModel) -> std::result::Result<Opened, String> {
            unreachable!()
        }
    }

    #[test]
    fn a_crash_handler_keeps_no_model_alive() {
        let catalog = Arc::new(Empty);
        let hosting =
            Hosting { catalog, takes_any_name: false, most_loaded: 1, loads_on_demand: true, hub: None };
        let models = Models::new(hosting, Arc::new(Metrics::new()));
        let (on_crash, changes) = (models.crash_handler("a"), models.register.subscribe());
        on_crash("early");
        assert_eq!(models.crash.borrow().as_deref(), Some("early"));
        drop(models);
        assert!(changes.has_changed().is_err(), "the register is still held");
        on_crash("late");
    }
}
