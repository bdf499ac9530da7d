//! llama.cpp's routes between text, conversations and tokens.

use kvern_text::{DecodeOptions, EncodeOptions};
use serde::Serialize;
use serde_json::{Value, json};

use super::chat;
use crate::Result;
use crate::fields::Fields;
use crate::service::Service;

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
    fields.skip(&["model"]);
    let parse_special = fields.get("parse_special")?.unwrap_or(true);
    let tokens = if fields.peek("messages").is_some() {
        service.render(&chat::conversation(fields, service)?)?.tokens
    } else if let Some(prompt) = fields.take("prompt") {
        let add_bos = fields.get("add_special_tokens")?.unwrap_or(true);
        service.tokens(prompt, EncodeOptions { add_bos, parse_special })?
    } else {
        let add_bos = fields.get_or_default("add_special")?;
        return listed(
            service.tokens(fields.need("content")?, EncodeOptions { add_bos, parse_special })?,
            fields,
            service,
        );
    };
    Ok(Tokens::Counted { count: tokens.len(), tokens, max_model_len: service.context })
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
    let tokens: Vec<_> =
        fields.need("tokens")?.list()?.map(|id| service.token(&id)).collect::<Result<_>>()?;
    Ok(json!({ "content": service.tokenizer().decode(&tokens, DecodeOptions::WHOLE) }))
}

pub fn apply_template(fields: &mut Fields, service: &Service) -> Result<Value> {
    let (tokens, tokenizer) =
        (service.render(&chat::conversation(fields, service)?)?.tokens, service.tokenizer());
    // A completion of this text would add BOS again.
    let added = tokenizer.with_bos(Vec::new());
    Ok(
        json!({ "prompt": tokenizer.decode(tokens.strip_prefix(&added[..]).unwrap_or(&tokens), DecodeOptions::WHOLE) }),
    )
}
