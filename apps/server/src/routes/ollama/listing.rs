//! The routes that describe models.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::Response;
use jiff::Timestamp;
use kvern_runtime::{Description, Task};
use kvern_store::StoredModel;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Server, target};
use crate::json::json_response;
use crate::models::Entry;
use crate::{Result, http};

/// How long a model that is never unloaded is said to stay.
const FOR_EVER: Duration = Duration::from_secs(200 * 365 * 24 * 3600);

pub async fn tags(State(shared): Server) -> Result<Response> {
    let entries = Entry::all(&*shared.models()?).await?;
    Ok(json_response(&json!({ "models": Vec::from_iter(entries.iter().map(summary)) })))
}

pub async fn loaded(State(shared): Server) -> Result<Response> {
    let describe = |entry: &Entry| {
        let (mut summary, loaded) = (summary(entry), entry.loaded.as_ref()?);
        let time_left = loaded.time_left.unwrap_or(FOR_EVER).min(FOR_EVER);
        summary["expires_at"] = (Timestamp::now() + time_left).to_string().into();
        summary["size"] = loaded.claim.bytes.into();
        summary["size_vram"] =
            if loaded.claim.device == "cpu" { 0 } else { loaded.claim.bytes.min(loaded.claim.budget) }.into();
        summary["context_length"] = entry.context().into();
        Some(summary)
    };
    let entries = Entry::resident(&*shared.models()?);
    Ok(json_response(&json!({ "models": Vec::from_iter(entries.iter().filter_map(describe)) })))
}

pub async fn show(State(shared): Server, request: Request) -> Result<Response> {
    let body = http::receive(request, &shared).await?;
    let name = shared.parse(body.into(), |mut fields| target::name(&mut fields)).await?;
    let entry = Entry::find(&*shared.models()?, name.as_deref()).await?;
    let (description, modelfile) = (&entry.card()?.description, &entry.model.modelfile);
    let mut info = description.keys.clone();
    let architecture = description.config.architecture;
    info.insert("general.architecture".into(), architecture.into());
    info.insert("general.parameter_count".into(), description.parameters.into());
    // Clients keep their conversations within this.
    info.insert(format!("{architecture}.context_length"), entry.context().into());
    // Editors look for this name, which Ollama's own templates use.
    let infill = if description.infills { "{# This model takes a .Suffix #}" } else { "" };
    Ok(json_response(&json!({
        "modelfile": "",
        "parameters": parameters(&entry),
        "template": infill.to_owned() + description.template.as_deref().unwrap_or_default(),
        "system": modelfile.system.as_deref().unwrap_or_default(),
        "messages": modelfile.messages,
        "details": details(&entry.model, description),
        "model_info": info,
        "capabilities": capabilities(&entry, description),
        "modified_at": modified_at(&entry.model),
    })))
}

fn summary(entry: &Entry) -> Value {
    let StoredModel { name, bytes, modified, .. } = &entry.model;
    let name = if name.contains(':') { name.clone() } else { format!("{name}:latest") };
    // It changes with the files, though it is no hash of all their bytes.
    let digest = Sha256::digest(format!("{name} {bytes} {modified:?}"));
    let digest = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
    let mut summary = json!({
        "name": name,
        "model": name,
        "modified_at": modified_at(&entry.model),
        "size": bytes,
        "digest": digest,
        "details": {},
    });
    if let Ok(card) = &entry.described {
        summary["details"] = details(&entry.model, &card.description);
        summary["capabilities"] = capabilities(entry, &card.description).into();
    }
    summary
}

fn modified_at(model: &StoredModel) -> String {
    Timestamp::try_from(model.modified).unwrap_or_default().to_string()
}

fn details(model: &StoredModel, Description { config, parameters, quantization, .. }: &Description) -> Value {
    let size = match *parameters as f64 {
        count @ 1e9.. => format!("{:.1}B", count / 1e9),
        count => format!("{:.2}M", count / 1e6),
    };
    json!({
        "parent_model": "",
        "format": if model.path.is_dir() { "safetensors" } else { "gguf" },
        "family": config.architecture,
        "families": [config.architecture],
        "parameter_size": size,
        "quantization_level": quantization,
    })
}

/// Any model that chats can be offered tools, in the generic format if not in its own.
fn capabilities(entry: &Entry, description: &Description) -> Vec<&'static str> {
    let generates = description.task == Task::Generate;
    let all = [
        ("completion", generates),
        ("tools", generates && description.template.is_some()),
        ("insert", description.infills),
        ("vision", entry.sees()),
        ("thinking", description.reasons),
        ("embedding", description.task == Task::Embed),
    ];
    all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
}

/// A line for each of the Modelfile's values, and one for the context.
fn parameters(entry: &Entry) -> String {
    // Through its text, a number keeps the digits that it was given.
    let text = serde_json::to_string(&entry.model.modelfile.parameters).unwrap_or_default();
    let mut lines = format!("num_ctx {}", entry.context().unwrap_or_default());
    for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(&text).unwrap_or_default() {
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        lines.extend(values.iter().filter(|value| !value.is_null()).map(|value| format!("\n{name} {value}")));
    }
    lines
}
