//! What every request passes through before its route.

mod access;
mod body;
mod connections;
mod prefix;
mod tls;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use kvern_base::log;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::blocking::blocking;
use crate::error::Dialect;
use crate::fields::{Fields, ignore};
use crate::metrics::Metrics;
use crate::models::{Lease, Models};
use crate::service::Served;
use crate::{Error, Kind, Result};
pub use access::Access;
pub use body::{Body, receive};
pub use connections::accept;
pub use prefix::under_prefix;
pub use tls::Tls;

/// How many large requests are parsed and tokenized at once, which bounds the memory that takes.
const LARGE_PREPARERS: usize = 4;
/// Small requests have threads of their own, so that they never wait behind large ones.
const SMALL_PREPARERS: usize = 16;
const SMALL_BODY: usize = 64 << 10;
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
    Ready(Arc<Models>),
    Draining(Arc<Models>),
    Stopped,
}

/// The state of every handler.
pub struct Shared {
    pub limits: Limits,
    /// The level at which each answer is logged.
    pub reports: log::Level,
    pub metrics: Arc<Metrics>,
    pub phase: watch::Sender<Phase>,
    access: Access,
    is_on_loopback: bool,
    large_preparers: Arc<Semaphore>,
    small_preparers: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
}

impl Shared {
    pub fn new(access: Access, limits: Limits, is_on_loopback: bool) -> Self {
        Self {
            reports: log::Level::Info,
            metrics: Arc::new(Metrics::new()),
            phase: watch::Sender::new(Phase::Loading),
            is_on_loopback,
            large_preparers: Arc::new(Semaphore::new(LARGE_PREPARERS)),
            small_preparers: Arc::new(Semaphore::new(SMALL_PREPARERS)),
            body_bytes: Arc::new(Semaphore::new(limits.body * BODIES)),
            access,
            limits,
        }
    }

    pub fn models(&self) -> Result<Arc<Models>> {
        match &*self.phase.borrow() {
            Phase::Ready(models) => Ok(models.clone()),
            Phase::Loading => Err(Kind::Unavailable.error("Loading model")),
            Phase::Draining(_) | Phase::Stopped => Err(Error::stopping()),
        }
    }

    /// The same, even during a drain.
    pub fn hosted(&self) -> Option<Arc<Models>> {
        if let Phase::Ready(models) | Phase::Draining(models) = &*self.phase.borrow() {
            Some(models.clone())
        } else {
            None
        }
    }

    /// The model that a request names, once it is loaded.
    pub async fn lease(&self, name: Option<&str>) -> Result<Lease<Served>> {
        let models = self.models()?;
        tokio::select! {
            lease = models.lease(name) => lease,
            () = self.stopped() => Err(Error::stopping()),
        }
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

    /// Receives a request whose JSON names its model, and waits for that. Meanwhile it holds only its bytes.
    pub async fn call(&self, request: Request) -> Result<Call> {
        let body = Arc::new(body::receive(request, self).await?);
        let name = match self.models()?.hosting.takes_any_name {
            true => None,
            false => self.parse(body.clone(), |mut fields| model_name(&mut fields)).await?,
        };
        Ok(Call { service: self.lease(name.as_deref()).await?.text()?, body })
    }

    /// Passes a call's fields to `work`, which must read all that matter.
    pub async fn with_fields<T: Send + 'static>(
        &self,
        Call { body, service }: Call,
        work: impl FnOnce(&mut Fields, &Lease) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let read = move |mut fields: Fields| {
            let outcome = work(&mut fields, &service)?;
            model_name(&mut fields)?;
            fields.finish().map(|()| outcome)
        };
        self.parse(body, read).await
    }

    /// Reads a body's JSON and passes it to `work`, on a thread where that holds up no stream.
    pub async fn parse<T: Send + 'static>(
        &self,
        body: Arc<Body>,
        work: impl FnOnce(Fields) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let preparers = if body.size() <= SMALL_BODY { &self.small_preparers } else { &self.large_preparers };
        let turn = preparers.clone().acquire_owned().await;
        let task = blocking(move || {
            let (_turn, fields) = (turn, body.parse()?);
            drop(body);
            work(fields)
        });
        task.await
    }
}

/// A request that has arrived, and its model.
pub struct Call {
    pub body: Arc<Body>,
    pub service: Lease,
}

/// An empty name is none.
pub fn model_name(fields: &mut Fields) -> Result<Option<String>> {
    Ok(fields.get("model")?.filter(|name: &String| !name.is_empty()))
}

/// One thread for all requests, and others for their slow parts.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    // Half of the blocking threads are left for replies and loads, which must not wait behind slow requests.
    let blocking_threads = 2 * (LARGE_PREPARERS + SMALL_PREPARERS);
    tokio::runtime::Builder::new_current_thread().max_blocking_threads(blocking_threads).enable_all().build()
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
        log::write(shared.reports, format_args!("{method} {path:.100}: {}", response.status()));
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
    let names = query(request.uri()).map(|(name, _)| name);
    names.filter(|name| !["model", "reload"].contains(&&**name)).for_each(|name| ignore("the query", &name));
    Ok(next.run(request).await)
}

pub fn query(uri: &Uri) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}
