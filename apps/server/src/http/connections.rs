//! Accepts connections, and drops those whose clients stall.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use kvern_base::log;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

use super::Shared;
use super::tls::{Socket, Tls};

/// More connections than this wait in the system's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// A connection buffers up to twice this, which bounds a request's headers.
const MAX_BUFFER: usize = 64 << 10;
/// The time that clients have to take the endings of their streams.
const FAREWELL: Duration = Duration::from_secs(2);

/// Serves until the server has stopped.
pub async fn accept(listener: TcpListener, tls: Option<Tls>, router: Router, shared: Arc<Shared>) {
    let service = TowerToHyperService::new(router);
    let (open, places) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(shared.limits.patience).max_buf_size(MAX_BUFFER);
    loop {
        let (place, accepted) = tokio::select! {
            next = async { (places.clone().acquire_owned().await, listener.accept().await) } => next,
            () = shared.stopped() => break,
        };
        let socket = match accepted {
            Ok((socket, _)) => socket,
            // The usual cause is a lack of file descriptors, which passes.
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(500)).await;
                continue;
            }
        };
        // Without this, tokens would only come later.
        _ = socket.set_nodelay(true);
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(shared.limits.patience));
        let socket: Box<dyn Socket> = Box::new(Box::pin(socket));
        let (tls, http, service, watcher) = (tls.clone(), http.clone(), service.clone(), open.watcher());
        let patience = shared.limits.patience;
        let connection = async move {
            let socket = match tls {
                Some(tls) => timeout(patience, tls.accept(socket)).await??,
                None => socket,
            };
            watcher
                .watch(http.serve_connection(TokioIo::new(socket), service))
                .await
                .map_err(io::Error::other)
        };
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                log::debug!("a connection ended: {error}");
            }
            drop(place);
        });
    }
    drop(listener);
    _ = timeout(FAREWELL, open.shutdown()).await;
}
