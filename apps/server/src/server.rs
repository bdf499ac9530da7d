//! A server's life: it listens while its first models load, serves, and drains when it is told to stop.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kvern_base::log;
use kvern_store::StoredModel;
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::time::timeout;

use crate::http::{self, Access, Limits, Phase, Shared, Tls};
use crate::models::{Hosting, Models, Opened};
use crate::routes;
use crate::signals::Signals;

/// How a server is reached.
pub struct Network {
    /// Who may use it.
    pub access: Access,
    /// What they may take.
    pub limits: Limits,
    /// What comes before every route, such as `/llm`. It is empty, or starts with a slash and ends without one.
    pub prefix: String,
    /// With this it speaks HTTPS, and nothing else.
    pub tls: Option<Tls>,
}

/// A server that is listening. Until it [serves](Host::serve), it answers that it is loading.
pub struct Server {
    url: String,
    shared: Arc<Shared>,
    runtime: runtime::Handle,
    http: JoinHandle<()>,
}

impl Server {
    /// Starts to listen, on a thread of its own.
    pub fn bind(address: impl ToSocketAddrs, network: Network) -> io::Result<Self> {
        let Network { access, limits, prefix, tls } = network;
        let runtime = http::runtime()?;
        let listener = runtime.block_on(TcpListener::bind(&*Vec::from_iter(address.to_socket_addrs()?)))?;
        let (address, handle) = (listener.local_addr()?, runtime.handle().clone());
        if !address.ip().is_loopback() && access.keys.is_empty() {
            log::warn!("anyone who can reach {address} may use the model; --api-key prevents that");
        }
        log::debug!("listening on {address}");
        let url = format!("{}://{address}{prefix}", if tls.is_some() { "https" } else { "http" });
        let shared = Arc::new(Shared::new(access, limits, address.ip().is_loopback()));
        let router = http::under_prefix(routes::router(shared.clone()), prefix);
        let connections = http::accept(listener, tls, router, shared.clone());
        let http = thread::Builder::new().name("http".into()).spawn(move || {
            runtime.block_on(connections);
            runtime.shutdown_background();
        })?;
        Ok(Self { url, shared, runtime: handle, http })
    }

    /// Where it is reached, with any prefix.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Loads any model that must be there from the start, and fails if that does. The others come as they are asked for.
    pub fn host(self, hosting: Hosting, first: Option<(StoredModel, Opened)>) -> Result<Host, String> {
        let models = Arc::new(Models::new(hosting, self.shared.metrics.clone()));
        let subject = match first {
            Some((model, opened)) => models.settle(&model, opened).map(|_| model.name)?,
            None => "models on demand".into(),
        };
        Ok(Host { server: self, models, subject })
    }
}

/// A server that has its models.
pub struct Host {
    server: Server,
    models: Arc<Models>,
    /// What the log says that it serves.
    subject: String,
}

impl Host {
    /// From now on, SIGTERM and Ctrl-C are kept for [`serve`](Self::serve).
    pub fn catch_signals(&self) -> io::Result<Signals> {
        let _context = self.server.runtime.enter();
        Signals::new()
    }

    /// Serves until one of `signals` and the drain that follows. The models named in `early` start to load at once.
    ///
    /// # Panics
    /// After an internal failure of a server's only model, once every stream has had its ending.
    pub fn serve(self, early: Vec<String>, signals: Signals) {
        let Self { server: Server { url, shared, runtime, http }, models, subject } = self;
        shared.phase.send_replace(Phase::Ready(models.clone()));
        // Scripts wait for this line, so it follows the change.
        log::info!("serving {subject} at {url}");
        runtime.spawn(models.clone().unload_expired());
        runtime.spawn(models.clone().trim_heap());
        runtime.spawn(warm_up(models.clone(), early));
        runtime.spawn(stop(signals, shared, models.clone()));
        _ = http.join();
        if let Some(message) = models.crash.borrow().clone().filter(|_| models.hosting.takes_any_name) {
            std::panic::resume_unwind(Box::new(message));
        }
    }
}

/// Loads some models, and reads every card, so that the first client to list them need not wait.
async fn warm_up(models: Arc<Models>, early: Vec<String>) {
    for name in early {
        _ = models.load(Some(&name)).await.inspect_err(|error| log::error!("{}", error.message));
    }
    _ = models.library.offered().await;
}

/// Stops the server after a drain, or at once if the thread of its only model has failed.
async fn stop(signals: Signals, shared: Arc<Shared>, models: Arc<Models>) {
    let mut crash = models.crash.subscribe();
    tokio::select! {
        () = drain(signals, &shared, &models) => {}
        _ = crash.wait_for(Option::is_some), if models.hosting.takes_any_name => {}
    }
    if models.residents().all.iter().any(|resident| resident.is_busy()) {
        // Freeing a model waits for its step or picture, which would hold up the exit beyond the drain's limit.
        std::mem::forget(models.clone());
    }
    shared.phase.send_replace(Phase::Stopped);
}

/// After a signal, refuses new work and lets the rest finish, until the time is up or another signal comes.
async fn drain(mut signals: Signals, shared: &Shared, models: &Arc<Models>) {
    signals.next().await;
    shared.phase.send_replace(Phase::Draining(models.clone()));
    let limit = shared.limits.drain;
    log::info!("stopping; answers under way have {} seconds to finish", limit.as_secs_f32());
    tokio::select! {
        _ = timeout(limit, models.idle()) => {}
        () = signals.next() => {}
    }
}
