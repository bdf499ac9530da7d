//! `kvern serve`, through raw HTTP. The official clients are among the outside judges.

mod access;
mod agents;
pub mod client;
mod completions;
mod embeddings;
mod fields;
mod load;
mod log;
mod many;
mod neighbours;
mod ollama;
mod refusals;
mod routes;

use kvern_models::testing::{CONTROL_TOKENS, Contents};
use serde_json::{Value, json};

use crate::models::{TURN_END, reciting, respelled};
use client::Served;

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";
const NATIVE: &str = "/completion";
const ROUTES: [&str; 5] = [CHAT, COMPLETIONS, MESSAGES, RESPONSES, NATIVE];

/// A request on a route for an answer to `text`, with more fields.
fn asking(route: &str, text: &str, more: Value) -> Value {
    let mut body = match route {
        CHAT | MESSAGES => json!({ "messages": [{ "role": "user", "content": text }] }),
        RESPONSES => json!({ "input": text }),
        _ => json!({ "prompt": text }),
    };
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// The strings at `pointer` in some events, joined.
fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// A model that answers with these pieces, each of them one token, and ends its turn.
fn writing(pieces: &[&str]) -> Contents {
    let pieces: Vec<_> = pieces.iter().map(|piece| piece.replace(' ', "Ġ").replace('\n', "Ċ")).collect();
    let spellings: Vec<_> = CONTROL_TOKENS.into_iter().chain(pieces.iter().map(String::as_str)).collect();
    let tokens: Vec<_> = (CONTROL_TOKENS.len() as u32..spellings.len() as u32).chain([TURN_END]).collect();
    respelled(reciting(&tokens), &spellings)
}
