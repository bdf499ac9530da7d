//! llama.cpp's route that shows a model's adapters, and sets how much of each applies by default.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::Response;
use serde_json::{Value, json};

use super::info::model_in;
use crate::fields::Field;
use crate::http::{self, Shared};
use crate::json::json_response;
use crate::{Kind, Result, adapters};

/// More than a list of a thousand takes.
const MAX_LIST_BYTES: usize = 1 << 16;

pub async fn list(State(shared): State<Arc<Shared>>, uri: Uri) -> Result<Response> {
    let service = shared.lease(model_in(&uri).as_deref()).await?.text()?;
    let adapters = service.runtime().model().adapters().iter().zip(service.adapter_scales()).enumerate();
    let listed =
        adapters.map(|(id, (adapter, scale))| json!({ "id": id, "path": adapter.name, "scale": scale }));
    Ok(json_response(&Vec::from_iter(listed)))
}

pub async fn set(State(shared): State<Arc<Shared>>, uri: Uri, request: Request) -> Result<Response> {
    let body = http::receive(request, &shared).await?;
    let list =
        (body.size() <= MAX_LIST_BYTES).then(|| serde_json::from_slice::<Value>(body.bytes()).ok()).flatten();
    let value = list.ok_or_else(|| Kind::Invalid.error("the body must be a JSON list of ids and scales"))?;
    let service = shared.lease(model_in(&uri).as_deref()).await?.text()?;
    service.set_adapter_scales(adapters::scales(Field { path: "the body".into(), value }, &service)?);
    Ok(json_response(&json!({ "success": true })))
}
