//! The routes that describe the server.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use kvern_runtime::{Load, Sampling};
use serde_json::{Value, json};

use crate::Result;
use crate::http::{Shared, query};
use crate::json::json_response;
use crate::models::{Card, Entry};

type Server = State<Arc<Shared>>;

pub async fn health(State(shared): Server) -> Result<Response> {
    shared.models().map(|_| json_response(&json!({ "status": "ok" })))
}

pub async fn metrics(State(shared): Server) -> Response {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut loads = Vec::new();
    if let Some(models) = shared.hosted() {
        loads.extend(
            models.residents().all.iter().map(|resident| (resident.served.load(), resident.claim.bytes)),
        );
    }
    ([(header::CONTENT_TYPE, kind)], shared.metrics.text(&loads)).into_response()
}

/// Like the routes that list models, this loads none and keeps none loaded.
pub async fn props(State(shared): Server, uri: Uri) -> Result<Response> {
    let models = shared.models()?;
    let build = concat!("kvern ", env!("CARGO_PKG_VERSION"));
    let name = model_in(&uri);
    if name.is_none() && !models.hosting.takes_any_name {
        return Ok(json_response(&json!({ "role": "router", "build_info": build })));
    }
    let entry = Entry::find(&models, name.as_deref()).await?;
    let Card { description, defaults } = entry.card()?;
    let [bos, eos] = &description.bos_and_eos;
    Ok(json_response(&json!({
        "default_generation_settings": { "n_ctx": entry.context(), "params": params(&defaults.sampling, defaults.max_tokens) },
        "total_slots": description.sequences,
        "model_alias": entry.model.name,
        "modalities": { "vision": entry.sees(), "audio": false },
        "chat_template": entry.loaded.as_ref().map_or(&description.template, |loaded| &loaded.template),
        "bos_token": bos,
        "eos_token": eos,
        "is_sleeping": entry.loaded.is_none(),
        "build_info": build,
    })))
}

/// A slot is one of the answers that can be computed at once. No request is tied to one, so the first are the busy ones.
pub async fn slots(State(shared): Server, uri: Uri) -> Result<Response> {
    let entry = Entry::find(&*shared.models()?, model_in(&uri).as_deref()).await?;
    let Load { running, .. } = entry.loaded.as_ref().map(|loaded| loaded.load).unwrap_or_default();
    let slot = |id: usize| json!({ "id": id, "n_ctx": entry.context(), "is_processing": id < running });
    Ok(json_response(&Vec::from_iter((0..entry.card()?.description.sequences).map(slot))))
}

pub fn model_in(uri: &Uri) -> Option<String> {
    query(uri).find(|(name, value)| name == "model" && !value.is_empty()).map(|(_, value)| value.into())
}

/// The settings of an answer, by the names of the fields that set them.
pub fn params(sampling: &Sampling, max_tokens: Option<usize>) -> Value {
    // Widening would show 0.8 as 0.800000011920929.
    let number = |setting: f32| setting.to_string().parse::<f64>().ok();
    let count = |setting: usize| i64::try_from(setting).unwrap_or(-1);
    json!({
        "seed": sampling.seed.map_or(json!(-1), Value::from),
        "temperature": number(sampling.temperature),
        "top_k": count(sampling.top_k),
        "top_p": number(sampling.top_p),
        "min_p": number(sampling.min_p),
        "typical_p": number(sampling.typical),
        "xtc_probability": number(sampling.xtc_probability),
        "xtc_threshold": number(sampling.xtc_threshold),
        "repeat_last_n": count(sampling.penalties.window),
        "repeat_penalty": number(sampling.penalties.repeat),
        "presence_penalty": number(sampling.penalties.presence),
        "frequency_penalty": number(sampling.penalties.frequency),
        "dry_multiplier": number(sampling.dry.multiplier),
        "dry_base": number(sampling.dry.base),
        "dry_allowed_length": count(sampling.dry.allowed_length),
        "dry_penalty_last_n": count(sampling.dry.window),
        "top_n_sigma": number(sampling.top_n_sigma),
        "dynatemp_range": number(sampling.dynatemp_range),
        "dynatemp_exponent": number(sampling.dynatemp_exponent),
        "adaptive_target": number(sampling.adaptive_target),
        "adaptive_decay": number(sampling.adaptive_decay),
        "mirostat": sampling.mirostat,
        "mirostat_tau": number(sampling.mirostat_tau),
        "mirostat_eta": number(sampling.mirostat_eta),
        "samplers": Vec::from_iter(sampling.order.iter().map(|stage| stage.name())),
        "ignore_eos": sampling.ignore_eos,
        "n_predict": max_tokens.map_or(-1, count),
    })
}
