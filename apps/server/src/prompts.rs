//! Reads raw prompts: strings, token ids, and lists that mix them.

use kvern_runtime::limits::MAX_ANSWERS;
use kvern_runtime::{Input, Piece, Text};
use serde_json::Value;

use crate::Result;
use crate::fields::Field;
use crate::service::Service;

/// One prompt, or a list of them. A list that holds an id is one prompt.
pub fn prompts(field: Field, service: &Service) -> Result<Input> {
    match field.value.as_array() {
        Some(items) if !items.is_empty() && !items.iter().any(Value::is_number) => {
            if items.len() > MAX_ANSWERS {
                return Err(field.invalid(format!("a list of {MAX_ANSWERS} at most")));
            }
            field.list()?.map(|item| text(item, service)).collect::<Result<_>>().map(Input::Prompts)
        }
        _ => Ok(Input::prompt(text(field, service)?)),
    }
}

/// A string, or a list of ids and strings.
pub fn text(field: Field, service: &Service) -> Result<Text> {
    match field.value {
        Value::String(text) => return Ok(text.into()),
        Value::Array(_) => {}
        _ => return Err(field.invalid("a string or a list of token ids")),
    }
    let mut pieces = Vec::new();
    for item in field.list()? {
        match (item.value.is_string(), pieces.last_mut()) {
            (true, _) => pieces.push(Piece::String(item.parse()?)),
            (false, Some(Piece::Tokens(tokens))) => tokens.push(token(&item, service)?),
            (false, _) => pieces.push(Piece::Tokens(vec![token(&item, service)?])),
        }
    }
    Ok(Text(pieces))
}

/// A list of ids.
pub fn tokens(field: Field, service: &Service) -> Result<Vec<u32>> {
    field.list()?.map(|id| token(&id, service)).collect()
}

pub fn token(field: &Field, service: &Service) -> Result<u32> {
    let vocabulary = service.runtime().model().config().vocabulary;
    Ok(field.integer(0..=vocabulary as i64 - 1)? as u32)
}
