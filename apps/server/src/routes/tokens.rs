//! llama.cpp's routes between text, conversations and tokens.

use kvern_runtime::EncodeOptions;
use serde::Serialize;
use serde_json::{Value, json};

use super::chat;
use crate::fields::Fields;
use crate::service::Service;
use crate::{Result, prompts};

/// There can be millions, which as JSON values would take hundreds of bytes each.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Tokens {
    Counted { tokens: Vec<u32>, count: usize, max_model_len: usize },
    Ids { tokens: Vec<u32> },
    Pieces { tokens: Vec<Piece> },
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Piece {
    Text {
        id: u32,
        piece: String,
    },
    /// A part of a character.
    Bytes {
        id: u32,
        piece: Vec<u8>,
    },
}

/// Also takes vLLM's `prompt` or `messages`, by which its router learns what each replica has cached.
pub fn tokenize(fields: &mut Fields, service: &Service) -> Result<Tokens> {
    let runtime = service.runtime();
    let parse_special = fields.get("parse_special")?.unwrap_or(true);
    let tokens = if fields.peek("messages").is_some() {
        runtime.tokenize_chat(&chat::conversation(fields, service)?)?
    } else if let Some(prompt) = fields.take("prompt") {
        let add_bos = fields.get("add_special_tokens")?.unwrap_or(true);
        runtime.tokenize_pieces(&prompts::text(prompt, service)?, EncodeOptions { add_bos, parse_special })?
    } else {
        let add_bos = fields.get_or_default("add_special")?;
        let text = prompts::text(fields.need("content")?, service)?;
        return listed(
            runtime.tokenize_pieces(&text, EncodeOptions { add_bos, parse_special })?,
            fields,
            service,
        );
    };
    Ok(Tokens::Counted { count: tokens.len(), tokens, max_model_len: service.context() })
}

fn listed(tokens: Vec<u32>, fields: &mut Fields, service: &Service) -> Result<Tokens> {
    if !fields.get_or_default::<bool>("with_pieces")? {
        return Ok(Tokens::Ids { tokens });
    }
    let pieces = tokens.into_iter().map(|id| match String::from_utf8(service.tokenizer().token_bytes(id)) {
        Ok(piece) => Piece::Text { id, piece },
        Err(error) => Piece::Bytes { id, piece: error.into_bytes() },
    });
    Ok(Tokens::Pieces { tokens: pieces.collect() })
}

pub fn detokenize(fields: &mut Fields, service: &Service) -> Result<Value> {
    let tokens = prompts::tokens(fields.need("tokens")?, service)?;
    Ok(json!({ "content": service.runtime().detokenize(&tokens)? }))
}

pub fn apply_template(fields: &mut Fields, service: &Service) -> Result<Value> {
    // A completion of this text would add BOS again.
    let tokens = service.tokenize_without_bos(&chat::conversation(fields, service)?)?;
    Ok(json!({ "prompt": service.runtime().detokenize(&tokens)? }))
}
