//! The routes that list, load and unload models, as OpenAI's, Anthropic's, vLLM's and llama.cpp's clients know them.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::Response;
use jiff::Timestamp;
use kvern_runtime::{Description, Task};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::Result;
use crate::http::{self, Shared, model_name};
use crate::json::json_response;
use crate::models::Entry;

type Server = State<Arc<Shared>>;

pub async fn list(State(shared): Server) -> Result<Response> {
    let entries = Entry::all(&*shared.models()?).await?;
    Ok(json_response(
        &json!({ "object": "list", "data": Vec::from_iter(entries.iter().map(listing)), "has_more": false }),
    ))
}

pub async fn one(State(shared): Server, uri: Uri) -> Result<Response> {
    let (_, id) = uri.path().split_once("/models/").unwrap_or_default();
    let entry = Entry::find(&*shared.models()?, Some(&percent_decode_str(id).decode_utf8_lossy())).await?;
    Ok(json_response(&listing(&entry)))
}

pub async fn load(State(shared): Server, request: Request) -> Result<Response> {
    let name = name_in(&shared, request).await?;
    shared.models()?.load(name.as_deref()).await.map(|_| success())
}

pub async fn unload(State(shared): Server, request: Request) -> Result<Response> {
    let name = name_in(&shared, request).await?;
    shared.models()?.unload(name.as_deref()).await.map(|()| success())
}

async fn name_in(shared: &Shared, request: Request) -> Result<Option<String>> {
    shared.parse(http::receive(request, shared).await?.into(), |mut fields| model_name(&mut fields)).await
}

fn success() -> Response {
    json_response(&json!({ "success": true }))
}

fn listing(entry: &Entry) -> Value {
    let (name, created) = (&entry.model.name, Timestamp::try_from(entry.model.modified).unwrap_or_default());
    let status = match entry {
        Entry { loaded: Some(_), .. } => "loaded",
        Entry { is_awaited: true, .. } => "loading",
        _ => "unloaded",
    };
    let mut listing = json!({
        "id": name,
        "object": "model",
        "created": created.as_second(),
        "owned_by": "kvern",
        "type": "model",
        "display_name": name,
        "created_at": format!("{created:.0}"),
        "lifecycle": "active",
        "status": { "value": status },
    });
    match &entry.described {
        Ok(card) => describe(&mut listing, entry, &card.description),
        Err(cause) => {
            (listing["status"]["failed"], listing["status"]["error"]) = (true.into(), cause.as_str().into())
        }
    }
    listing
}

fn describe(listing: &mut Value, entry: &Entry, Description { config, task, parameters, .. }: &Description) {
    let (inputs, output) = match task {
        Task::Generate if entry.sees() => (&["text", "image"][..], "text"),
        Task::Generate => (&["text"][..], "text"),
        Task::Embed => (&["text"][..], "embeddings"),
        Task::Rank => (&["text"][..], "scores"),
        Task::Transcribe => (&["audio"][..], "text"),
    };
    listing["architecture"] = json!({ "input_modalities": inputs, "output_modalities": [output] });
    listing["max_model_len"] = entry.context().into();
    listing["meta"] = json!({
        "n_ctx": entry.context(),
        "n_ctx_train": config.context_length,
        "n_vocab": config.vocabulary,
        "n_embd": config.width,
        "n_params": parameters,
        "size": entry.model.bytes,
    });
}
