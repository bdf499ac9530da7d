//! A server's life: it listens while the model loads, serves, and drains when it is told to stop.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use jiff::Timestamp;
use kvern_base::log;
use kvern_runtime::Transcriber;
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::time::timeout;

use crate::http::{self, Access, Limits, Phase, Shared};
use crate::queue::Queue;
use crate::routes;
use crate::service::{ServedModel, Service, SpeechService};
use crate::signals::Signals;

/// How many recordings may be under way. They take turns, and each holds a thread and its file.
const RECORDINGS: usize = 8;

/// A server that is listening. Until [`serve`](Self::serve), it answers that the model is loading.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    runtime: runtime::Handle,
    http: JoinHandle<()>,
}

impl Server {
    /// Starts to listen, on a thread of its own.
    pub fn bind(address: impl ToSocketAddrs, access: Access, limits: Limits) -> io::Result<Self> {
        // Half of the blocking threads are left for replies, which must not wait behind slow requests.
        let runtime = runtime::Builder::new_current_thread()
            .max_blocking_threads(2 * http::PREPARERS)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind(&*Vec::from_iter(address.to_socket_addrs()?)))?;
        let (address, handle) = (listener.local_addr()?, runtime.handle().clone());
        if !address.ip().is_loopback() && access.keys.is_empty() {
            log::warn!("anyone who can reach {address} may use the model; --api-key prevents that");
        }
        log::debug!("listening on {address}");
        let shared = Arc::new(Shared::new(access, limits, address));
        let connections = http::accept(listener, routes::router(shared.clone()), shared.clone());
        let http = thread::Builder::new().name("http".into()).spawn(move || {
            runtime.block_on(connections);
            runtime.shutdown_background();
        })?;
        Ok(Self { address, shared, runtime: handle, http })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// From now on, SIGTERM and Ctrl-C are kept for [`serve`](Self::serve).
    pub fn catch_signals(&self) -> io::Result<Signals> {
        let _context = self.runtime.enter();
        Signals::new()
    }

    /// Serves a model, until one of `signals` and the drain that follows.
    ///
    /// # Panics
    /// After an internal failure of the engine, once every stream has had its ending.
    pub fn serve(self, model: ServedModel, signals: Signals) {
        let Self { address, shared, runtime, http } = self;
        if model.runtime.pooler().is_none()
            && let Some(formats) = model.runtime.describe_formats()
        {
            log::info!("{formats}");
        }
        shared.metrics.watch(Arc::downgrade(&model.runtime));
        let service = Arc::new(Service::new(model, shared.metrics.clone()));
        shared.phase.send_replace(Phase::Ready(service.clone()));
        // Scripts wait for this line, so it follows the change.
        log::info!("serving {} at http://{address}", service.model.name);
        runtime.spawn(stop(signals, shared, service.clone()));
        _ = http.join();
        if let Some(message) = service.crash.borrow().clone() {
            std::panic::resume_unwind(Box::new(message));
        }
    }

    /// The same for a model that transcribes.
    pub fn serve_speech(self, transcriber: Arc<Transcriber>, name: String, signals: Signals) {
        let Self { address, shared, runtime, http } = self;
        let service = Arc::new(SpeechService {
            transcriber,
            name,
            started: Timestamp::now(),
            queue: Queue::new(RECORDINGS),
        });
        shared.phase.send_replace(Phase::Transcribing(service.clone()));
        log::info!("serving {} at http://{address}", service.name);
        runtime.spawn(async move {
            drain(signals, &shared, &service.queue).await;
            shared.phase.send_replace(Phase::Stopped);
        });
        _ = http.join();
    }
}

/// Stops the server after a drain, or at once if the model's thread has failed.
async fn stop(signals: Signals, shared: Arc<Shared>, service: Arc<Service>) {
    let mut crash = service.crash.subscribe();
    tokio::select! {
        () = drain(signals, &shared, &service.queue) => {}
        _ = crash.wait_for(Option::is_some) => {}
    }
    shared.phase.send_replace(Phase::Stopped);
}

/// After a signal, refuses new work and lets the rest finish, until the time is up or another signal comes.
async fn drain(mut signals: Signals, shared: &Shared, queue: &Queue) {
    signals.next().await;
    shared.phase.send_replace(Phase::Draining);
    let limit = shared.limits.drain;
    log::info!("stopping; answers under way have {} seconds to finish", limit.as_secs_f32());
    tokio::select! {
        _ = timeout(limit, queue.emptied()) => {}
        () = signals.next() => {}
    }
}
