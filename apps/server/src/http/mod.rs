//! What every request passes through before its route.

mod access;
mod body;
mod connections;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use kvern_base::log;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::error::Dialect;
use crate::fields::{Fields, ignore};
use crate::metrics::Metrics;
use crate::service::{Service, SpeechService};
use crate::{Error, Kind, Result};
pub use access::Access;
pub use body::receive;
pub use connections::accept;

/// How many large requests are parsed and tokenized at once, which bounds the memory that takes.
const LARGE_PREPARERS: usize = 4;
/// Small requests have threads of their own, so that they never wait behind large ones.
const SMALL_PREPARERS: usize = 16;
const SMALL_BODY: usize = 64 << 10;
pub const PREPARERS: usize = LARGE_PREPARERS + SMALL_PREPARERS;
/// How many bodies of the largest size may be in memory at once.
const BODIES: usize = 8;

/// Bounds on what clients may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes in a request's body.
    pub body: usize,
    /// The time for a request's headers, then for its body, and for a client to take any part of a reply.
    pub patience: Duration,
    /// The longest silence in a stream.
    pub keep_alive: Duration,
    /// The time that answers have to finish once the server is told to stop.
    pub drain: Duration,
}

#[derive(Clone)]
pub enum Phase {
    Loading,
    Ready(Arc<Service>),
    Transcribing(Arc<SpeechService>),
    Draining,
    Stopped,
}

/// The state of every handler.
pub struct Shared {
    pub limits: Limits,
    pub metrics: Arc<Metrics>,
    pub phase: watch::Sender<Phase>,
    access: Access,
    is_on_loopback: bool,
    large_preparers: Arc<Semaphore>,
    small_preparers: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

impl Shared {
    pub fn new(access: Access, limits: Limits, address: SocketAddr) -> Self {
        Self {
            metrics: Arc::new(Metrics::new()),
            phase: watch::Sender::new(Phase::Loading),
            is_on_loopback: address.ip().is_loopback(),
            large_preparers: Arc::new(Semaphore::new(LARGE_PREPARERS)),
            small_preparers: Arc::new(Semaphore::new(SMALL_PREPARERS)),
            body_bytes: Arc::new(Semaphore::new(limits.body * BODIES)),
            access,
            limits,
        }
    }

    pub fn service(&self) -> Result<Arc<Service>> {
        match &*self.phase.borrow() {
            Phase::Ready(service) => Ok(service.clone()),
            Phase::Transcribing(_) => {
                Err(Kind::Unsupported.error("this server only transcribes, at /v1/audio/transcriptions"))
            }
            Phase::Loading => Err(Kind::Unavailable.error("Loading model")),
            Phase::Draining | Phase::Stopped => Err(Kind::Unavailable.error("the server is stopping")),
        }
    }

    /// `None` unless the server is ready, and its model transcribes.
    pub fn speech(&self) -> Option<Arc<SpeechService>> {
        if let Phase::Transcribing(service) = &*self.phase.borrow() { Some(service.clone()) } else { None }
    }

    pub async fn stopped(&self) {
        _ = self.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Stopped)).await;
    }

    /// The next message from the thread that runs the model, unless the server stops first.
    pub async fn receive<T>(&self, messages: &mut mpsc::UnboundedReceiver<T>) -> Result<T> {
        let message = tokio::select! {
            message = messages.recv() => message,
            () = self.stopped() => None,
        };
        message.ok_or_else(|| Kind::Unavailable.error("the server stopped before the answer was complete"))
    }

    /// Reads a request's JSON and passes it to `work`, on a thread where that holds up no stream.
    pub async fn with_fields<T: Send + 'static>(
        &self,
        request: Request,
        work: impl FnOnce(&mut Fields, &Arc<Service>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = request.extensions().get().copied().unwrap_or_default();
        let body = body::receive(request, self).await?;
        let preparers = if body.size() <= SMALL_BODY { &self.small_preparers } else { &self.large_preparers };
        let turn = preparers.clone().acquire_owned().await;
        let service = self.service()?;
        let task = blocking(move || {
            let (_turn, mut fields) = (turn, body.parse()?);
            fields.caller = caller;
            let outcome = work(&mut fields, &service)?;
            fields.finish().map(|()| outcome)
        });
        task.await
    }
}

/// Runs `work` on another thread than the one that speaks HTTP.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|failure| Err(Kind::Internal.error(format!("an internal failure: {failure}"))))
}

/// Checks who is asking, and puts any error in the envelope that its route's clients read.
pub async fn guard(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let cross_origin = shared.access.check_origin(request.headers(), shared.is_on_loopback);
    let mut response = match &cross_origin {
        Err(error) => error.clone().into_response(),
        Ok(_) if method == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(_) => route(&shared, request, next).await.into_response(),
    };
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        // A refusal may quote the request, which stays out of the log by default.
        let level = if error.kind == Kind::Internal { log::Level::Error } else { log::Level::Debug };
        log::write(level, format_args!("{}", error.message));
        response = error.response(Dialect::of(&path));
    }
    response.headers_mut().extend(cross_origin.unwrap_or_default());
    name_charset(response.headers_mut());
    shared.metrics.count_response(response.status());
    if method == Method::POST && !response.status().is_success() {
        log::info!("{method} {path:.100}: {}", response.status());
    }
    response
}

/// Some clients, such as Python's requests, read any other text as Latin-1.
fn name_charset(headers: &mut HeaderMap) {
    if let Some(value) = headers.get_mut(header::CONTENT_TYPE)
        && let Ok(kind) = value.to_str()
        && kind.starts_with("text/")
        && !kind.contains("charset=")
        && let Ok(named) = format!("{kind}; charset=utf-8").parse()
    {
        *value = named;
    }
}

async fn route(shared: &Shared, mut request: Request, next: Next) -> Result<Response> {
    if !access::is_public(request.uri().path()) {
        let caller = shared.access.check_key(request.headers())?;
        request.extensions_mut().insert(caller);
    }
    for pair in request.uri().query().into_iter().flat_map(|query| query.split('&')) {
        ignore("the query", pair.split('=').next().unwrap_or(pair));
    }
    Ok(next.run(request).await)
}
