//! A server's life: it listens while the model loads, serves, and drains when it is told to stop.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use kvern_base::{failure, log};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::time::timeout;

use crate::http::{self, Access, Limits, Phase, Shared};
use crate::service::{Offer, Service};
use crate::signals::Signals;
use crate::worker::{Order, Worker};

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
        let connections = http::accept(listener, shared.clone());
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

    /// Runs the model on this thread, until SIGTERM or Ctrl-C and the drain that follows.
    ///
    /// # Panics
    /// After an internal failure of the engine, once every stream has had its ending.
    pub fn serve(self, offer: Offer, worker: Worker) -> io::Result<()> {
        let Self { address, shared, runtime, http } = self;
        let (orders, inbox) = mpsc::channel();
        let signals = {
            let _context = runtime.enter();
            Signals::new()?
        };
        let service = Arc::new(Service::new(offer, &worker, orders, shared.metrics.clone()));
        shared.phase.send_replace(Phase::Ready(service.clone()));
        // Scripts wait for this line, so it follows the change.
        log::info!("serving {} at http://{address}", service.offer.name);
        runtime.spawn(drain(signals, shared.clone(), service));

        let outcome = failure::catch(|| worker.work(&inbox, &shared.metrics));
        shared.phase.send_replace(Phase::Stopped);
        _ = http.join();
        outcome.map_err(|message| std::panic::resume_unwind(Box::new(message)))
    }
}

/// After a signal, refuses new work and lets the rest finish, until the time is up or another signal comes.
async fn drain(mut signals: Signals, shared: Arc<Shared>, service: Arc<Service>) {
    signals.next().await;
    shared.phase.send_replace(Phase::Draining);
    let limit = shared.limits.drain;
    log::info!("stopping; answers under way have {} seconds to finish", limit.as_secs_f32());
    tokio::select! {
        _ = timeout(limit, service.queue.emptied()) => {}
        () = signals.next() => {}
    }
    shared.phase.send_replace(Phase::Stopped);
    _ = service.orders.send(Order::Stop);
}
