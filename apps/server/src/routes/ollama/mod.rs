//! Ollama's protocol.

mod answers;
mod changes;
mod embed;
mod listing;
mod requests;
mod target;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{MethodRouter, delete, get, post};
use serde_json::{Value, json};

use crate::http::{self, Call, Shared};
use crate::json::json_response;
use crate::{Result, passages, reply};
use answers::{Chat, Generate, Ollama, Route};
use embed::{Embed, Embeddings};
use target::Target;

/// The media type of its streams.
const LINES: &str = "application/x-ndjson";
/// The release of Ollama whose protocol this is. Clients turn features on by it.
const VERSION: &str = "0.13.0";

type Server = State<Arc<Shared>>;

pub fn table() -> [(&'static str, MethodRouter<Arc<Shared>>); 10] {
    [
        ("/api/chat", post(generate::<Chat>)),
        ("/api/generate", post(generate::<Generate>)),
        ("/api/embed", post(pool::<Embed>)),
        ("/api/embeddings", post(pool::<Embeddings>)),
        ("/api/tags", get(listing::tags)),
        ("/api/ps", get(listing::loaded)),
        ("/api/show", post(listing::show)),
        ("/api/version", get(async || json_response(&json!({ "version": VERSION })))),
        ("/api/pull", post(changes::pull)),
        ("/api/delete", delete(changes::delete)),
    ]
}

/// What becomes of a request.
enum Arrival {
    Work(Call),
    /// It had no input, and so has only loaded or unloaded its model.
    Done {
        model: String,
        reason: &'static str,
    },
}

async fn generate<R: Route>(State(shared): Server, request: Request) -> Result<Response> {
    match arrive(&shared, request).await? {
        Arrival::Work(call) => reply::answer::<Ollama<R>>(shared, call).await,
        Arrival::Done { model, reason } => Ok(json_response(&answers::without_answer::<R>(&model, reason))),
    }
}

async fn pool<P: passages::Pooled>(State(shared): Server, request: Request) -> Result<Response> {
    match arrive(&shared, request).await? {
        Arrival::Work(call) => passages::answer::<P>(shared, call).await,
        Arrival::Done { model, .. } => {
            Ok(json_response(&json!({ "model": model, "embedding": [], "embeddings": [] })))
        }
    }
}

async fn arrive(shared: &Shared, request: Request) -> Result<Arrival> {
    let body = Arc::new(http::receive(request, shared).await?);
    let target = shared.parse(body.clone(), Target::read).await?;
    let done = |reason| Arrival::Done { model: target.name.clone().unwrap_or_default(), reason };
    if target.is_empty && target.unloads() {
        return shared.models()?.unload(target.name.as_deref()).await.map(|()| done("unload"));
    }
    let service = shared.lease(target.name.as_deref()).await?;
    target.keep_alive.inspect(|&duration| service.keep_alive(duration));
    Ok(if target.is_empty { done("load") } else { Arrival::Work(Call { body, service: service.text()? }) })
}

/// Every duration is a whole number of nanoseconds.
fn nanoseconds(duration: std::time::Duration) -> Value {
    (duration.as_nanos() as u64).into()
}
