//! The routes that describe the server.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use kvern_runtime::{Config, Sampling};
use serde_json::{Value, json};

use crate::Result;
use crate::http::Shared;
use crate::json::json_response;

type Server = State<Arc<Shared>>;

pub async fn health(State(shared): Server) -> Result<Response> {
    describe(&shared).map(|_| json_response(&json!({ "status": "ok" })))
}

pub async fn metrics(State(shared): Server) -> Response {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, kind)], shared.metrics.text()).into_response()
}

pub async fn models(State(shared): Server) -> Result<Response> {
    let model = describe(&shared)?;
    Ok(json_response(&json!({ "object": "list", "data": [model], "has_more": false })))
}

/// Any name finds the model, as it does in a request.
pub async fn model(State(shared): Server) -> Result<Response> {
    Ok(json_response(&describe(&shared)?))
}

pub async fn props(State(shared): Server) -> Result<Response> {
    let service = shared.service()?;
    let (defaults, tokenizer) = (&service.model.defaults, service.tokenizer());
    let spell = |token: Option<u32>| token.and_then(|token| tokenizer.spelling(token)).unwrap_or_default();
    Ok(json_response(&json!({
        "default_generation_settings": { "n_ctx": service.context(), "params": params(&defaults.sampling, defaults.max_tokens) },
        "total_slots": service.runtime().sequences(),
        "model_alias": service.model.name,
        "modalities": { "vision": service.runtime().sees(), "audio": false },
        "chat_template": service.runtime().chat_template(),
        "bos_token": spell(tokenizer.bos()),
        "eos_token": spell(tokenizer.eos()),
        "build_info": concat!("kvern ", env!("CARGO_PKG_VERSION")),
    })))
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
        "ignore_eos": sampling.ignore_eos,
        "n_predict": max_tokens.map_or(-1, count),
    })
}

/// With the fields that OpenAI's, Anthropic's, vLLM's and llama.cpp's clients each look for.
fn describe(shared: &Shared) -> Result<Value> {
    Ok(match shared.speech() {
        Some(speech) => {
            let config = speech.transcriber.model().config();
            listing(&speech.name, speech.started, config, config.context_length)
        }
        None => {
            let service = shared.service()?;
            listing(
                &service.model.name,
                service.started,
                service.runtime().model().config(),
                service.context(),
            )
        }
    })
}

fn listing(name: &str, started: Timestamp, config: &Config, context: usize) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": started.as_second(),
        "owned_by": "kvern",
        "type": "model",
        "display_name": name,
        "created_at": format!("{started:.0}"),
        "lifecycle": "active",
        "max_model_len": context,
        "meta": { "n_ctx": context, "n_ctx_train": config.context_length, "n_vocab": config.vocabulary, "n_embd": config.width },
    })
}
