//! The table of routes, and a module for each protocol.

mod chat;
mod completions;
mod embeddings;
mod info;
mod messages;
mod native;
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
use serde_json::Value;

use crate::fields::Fields;
use crate::http::{Shared, guard, json_response};
use crate::passages::pool;
use crate::reply::generate;
use crate::service::Service;
use crate::{Error, Kind, Result};

pub fn router(shared: Arc<Shared>) -> Router {
    // Clients differ on whether their base URL ends in /v1.
    let versioned = Router::new()
        .route("/chat/completions", post(generate::<chat::Chat>))
        .route("/responses", post(generate::<responses::Responses>))
        .route("/messages", post(generate::<messages::Messages>))
        .route("/messages/count_tokens", plain(messages::count_tokens))
        .route("/models", get(info::models))
        .route("/models/{*id}", get(info::model))
        .route("/health", get(info::health))
        .route("/embeddings", post(pool::<embeddings::Embeddings>))
        .route("/rerank", post(pool::<rerank::Rerank>))
        .route("/reranking", post(pool::<rerank::Rerank>));
    Router::new()
        .nest("/v1", versioned.clone())
        .merge(versioned)
        .route("/v1/completions", post(generate::<completions::Completions>))
        .route("/completion", post(generate::<native::Completion>))
        .route("/completions", post(generate::<native::Completion>))
        .route("/embedding", post(pool::<embeddings::Embeddings>))
        .route("/infill", post(generate::<native::Infill>))
        .route("/tokenize", plain(tokens::tokenize))
        .route("/detokenize", plain(tokens::detokenize))
        .route("/apply-template", plain(tokens::apply_template))
        .route("/props", get(info::props))
        .route("/metrics", get(info::metrics))
        .route("/", get(page::file))
        .route("/page/{name}", get(page::file))
        .fallback(not_found)
        .method_not_allowed_fallback(wrong_method)
        .layer(axum::middleware::from_fn_with_state(shared.clone(), guard))
        .with_state(shared)
}

/// Whether a path needs no API key. The page asks for one itself.
pub fn is_public(path: &str) -> bool {
    matches!(path, "/" | "/health" | "/v1/health") || path.starts_with("/page/")
}

/// A route from JSON to JSON that does not run the model.
fn plain(work: fn(&mut Fields, &Service) -> Result<Value>) -> MethodRouter<Arc<Shared>> {
    post(move |State(shared): State<Arc<Shared>>, request: Request| async move {
        shared.with_fields(request, move |fields, service| Ok(json_response(&work(fields, service)?))).await
    })
}

async fn not_found(uri: Uri) -> Error {
    Kind::NotFound.error(format!("there is nothing at {:.100}", uri.path()))
}

async fn wrong_method(method: Method) -> Error {
    Kind::WrongMethod.error(format!("this route does not take {method}"))
}
