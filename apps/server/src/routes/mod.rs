//! The table of routes, and a module for each protocol.

mod adapters;
mod audio;
mod chat;
mod completions;
mod embeddings;
mod info;
mod messages;
mod models;
mod native;
mod ollama;
mod openai;
mod page;
mod rerank;
mod responses;
mod tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::routing::{MethodRouter, get, post};
use serde::Serialize;

use crate::fields::Fields;
use crate::http::{Shared, guard};
use crate::json::json_response;
use crate::passages::pool;
use crate::reply::generate;
use crate::service::Service;
use crate::{Error, Kind, Result};

type Handler = MethodRouter<Arc<Shared>>;

pub fn router(shared: Arc<Shared>) -> Router {
    table()
        .fold(Router::new(), |router, (path, handler)| router.route(&path, handler))
        .fallback(not_found)
        .method_not_allowed_fallback(wrong_method)
        .layer(axum::middleware::from_fn_with_state(shared.clone(), guard))
        .with_state(shared)
}

/// Every path that a server answers. A part in braces stands for any text.
pub fn paths() -> impl Iterator<Item = String> {
    table().map(|(path, _)| path)
}

fn table() -> impl Iterator<Item = (String, Handler)> {
    let versioned = [
        ("/chat/completions", post(generate::<chat::Chat>)),
        ("/responses", post(generate::<responses::Responses>)),
        ("/messages", post(generate::<messages::Messages>)),
        ("/messages/count_tokens", plain(messages::count_tokens)),
        ("/models", get(models::list)),
        ("/models/{*id}", get(models::one)),
        ("/health", get(info::health)),
        ("/embeddings", post(pool::<embeddings::Embeddings>)),
        ("/rerank", post(pool::<rerank::Rerank>)),
        ("/reranking", post(pool::<rerank::Rerank>)),
        ("/audio/transcriptions", post(audio::transcribe::<false>)),
        ("/audio/translations", post(audio::transcribe::<true>)),
    ];
    let others = [
        ("/v1/completions", post(generate::<completions::Completions>)),
        ("/completion", post(generate::<native::Completion>)),
        ("/completions", post(generate::<native::Completion>)),
        ("/embedding", post(pool::<embeddings::Embeddings>)),
        ("/infill", post(generate::<native::Infill>)),
        ("/tokenize", plain(tokens::tokenize)),
        ("/detokenize", plain(tokens::detokenize)),
        ("/apply-template", plain(tokens::apply_template)),
        ("/v2/rerank", post(pool::<rerank::Rerank>)),
        ("/models/load", post(models::load)),
        ("/models/unload", post(models::unload)),
        ("/lora-adapters", get(adapters::list).post(adapters::set)),
        ("/props", get(info::props)),
        ("/slots", get(info::slots)),
        ("/metrics", get(info::metrics)),
        ("/", get(page::file)),
        ("/page/{name}", get(page::file)),
    ];
    // Clients differ on whether their base URL ends in /v1.
    let prefixed = versioned.clone().map(|(path, handler)| (format!("/v1{path}"), handler));
    versioned
        .into_iter()
        .chain(others)
        .chain(ollama::table())
        .map(|(path, handler)| (path.into(), handler))
        .chain(prefixed)
}

/// A route from JSON to JSON that does not run the model.
fn plain<T: Serialize + 'static>(work: fn(&mut Fields, &Service) -> Result<T>) -> Handler {
    post(move |State(shared): State<Arc<Shared>>, request: Request| async move {
        let call = shared.call(request).await?;
        shared.with_fields(call, move |fields, service| Ok(json_response(&work(fields, service)?))).await
    })
}

async fn not_found(uri: Uri) -> Error {
    Kind::NotFound.error(format!("there is nothing at {:.100}", uri.path()))
}

async fn wrong_method(method: Method) -> Error {
    Kind::WrongMethod.error(format!("this route does not take {method}"))
}
