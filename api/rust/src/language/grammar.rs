//! What an answer's text must look like.

use crate::{Error, Result};

/// What an answer's text must look like. Reasoning stays free.
///
/// The model does not see it, so say in the prompt what you want. An answer that breaks a part of a schema that no
/// grammar can enforce, such as `uniqueItems`, ends with an error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grammar {
    /// Any JSON object.
    JsonObject,
    /// JSON that this schema accepts.
    JsonSchema(String),
    /// A grammar in llama.cpp's notation.
    Gbnf(String),
    /// Text that this regular expression matches as a whole.
    Regex(String),
    /// One of these texts.
    Choice(Vec<String>),
}

impl Grammar {
    pub(super) fn for_runtime(&self) -> Result<kvern_runtime::Grammar> {
        Ok(match self.clone() {
            Self::JsonObject => kvern_runtime::Grammar::JsonObject,
            Self::JsonSchema(schema) => kvern_runtime::Grammar::JsonSchema(json(&schema, "the schema")?),
            Self::Gbnf(rules) => kvern_runtime::Grammar::Gbnf(rules),
            Self::Regex(pattern) => kvern_runtime::Grammar::Regex(pattern),
            Self::Choice(texts) => kvern_runtime::Grammar::Choice(texts),
        })
    }
}

/// JSON is given as text, so that no other crate's types are in the interface.
pub(super) fn json(text: &str, what: &str) -> Result<serde_json::Value> {
    serde_json::from_str(text).map_err(|error| Error::argument(format!("{what} is not JSON: {error}")))
}
