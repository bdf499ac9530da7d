//! llama.cpp's routes between text, conversations and tokens.

use kvern_text::{DecodeOptions, EncodeOptions};
use serde_json::{Value, json};

use super::chat;
use crate::Result;
use crate::fields::Fields;
use crate::service::Service;

/// Also takes vLLM's `prompt` or `messages`, by which its router learns what each replica has cached.
pub fn tokenize(fields: &mut Fields, service: &Service) -> Result<Value> {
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
    Ok(json!({ "tokens": tokens, "count": tokens.len(), "max_model_len": service.context }))
}

fn listed(tokens: Vec<u32>, fields: &mut Fields, service: &Service) -> Result<Value> {
    if !fields.get_or_default::<bool>("with_pieces")? {
        return Ok(json!({ "tokens": tokens }));
    }
    let pieces = tokens.into_iter().map(|id| {
        let piece = String::from_utf8(service.tokenizer().token_bytes(id));
        json!({ "id": id, "piece": piece.map_or_else(|error| error.into_bytes().into(), Value::from) })
    });
    Ok(json!({ "tokens": Value::from_iter(pieces) }))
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
