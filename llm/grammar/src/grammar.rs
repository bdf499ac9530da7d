//! The kinds of grammar that a caller can give.

use llguidance::regex_to_lark;
use serde_json::{Value, json};

use crate::lark::{Lark, quoted};
use crate::{MAX_BYTES, Refusable, gbnf, schema};

/// What a text must look like. All of it is enforced or validated, or it is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Grammar {
    /// Any JSON object.
    JsonObject,
    /// JSON that a schema accepts.
    JsonSchema(Value),
    /// A grammar in llama.cpp's notation.
    Gbnf(String),
    /// Text that a regular expression matches as a whole.
    Regex(String),
    /// One of some texts.
    Choice(Vec<String>),
}

impl Grammar {
    pub(crate) fn is_json(&self) -> bool {
        matches!(self, Self::JsonObject | Self::JsonSchema(_))
    }

    /// Adds any rules that it needs, and returns the expression that matches it.
    pub(crate) fn write(&self, lark: &mut Lark) -> Refusable<String> {
        match self {
            Self::JsonObject => schema::write(&json!({"type": "object"})),
            Self::JsonSchema(schema) => schema::write_validated(schema, lark),
            Self::Gbnf(source) => gbnf::write(source, lark),
            Self::Regex(pattern) => terminal(&format!("/{}/", regex_to_lark(pattern, "dw")), lark),
            Self::Choice(texts) if texts.is_empty() => Err("there is nothing to choose from".into()),
            Self::Choice(texts) => {
                terminal(&Vec::from_iter(texts.iter().map(|text| quoted(text))).join(" | "), lark)
            }
        }
    }
}

fn terminal(body: &str, lark: &mut Lark) -> Refusable<String> {
    if body.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    Ok(lark.terminal(body))
}
