//! sentence-transformers' prompts: what an embedding model wants before a query, a document and the like.

use kvern_files::{KeyError, Metadata};

/// Each prompt is under this and its name.
pub(crate) const PROMPT: &str = "tokenizer.kvern.prompt.";
pub(crate) const DEFAULT_PROMPT: &str = "tokenizer.kvern.default_prompt";
pub(crate) const POOLS_PROMPT: &str = "tokenizer.kvern.pools_prompt";

/// What goes before each text that is embedded.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingPrompt<'a> {
    /// It is empty if there is no prompt.
    pub text: &'a str,
    /// Whether its tokens count in a mean.
    pub is_pooled: bool,
}

impl<'a> EmbeddingPrompt<'a> {
    /// The model's prompt of this name, or else its default one. The empty name is that of no prompt.
    pub fn find(metadata: &'a Metadata, name: Option<&str>) -> Result<Self, String> {
        let explain = |error: KeyError| error.to_string();
        let is_pooled = metadata.get(POOLS_PROMPT).map_err(explain)?.unwrap_or(true);
        let default: Option<&str> = metadata.get(DEFAULT_PROMPT).map_err(explain)?;
        let text = match name.or(default).unwrap_or_default() {
            "" => "",
            name => metadata
                .get(&format!("{PROMPT}{name}"))
                .map_err(explain)?
                .ok_or_else(|| unknown(metadata, name))?,
        };
        Ok(Self { text, is_pooled })
    }
}

fn unknown(metadata: &Metadata, name: &str) -> String {
    let names: Vec<&str> = metadata.iter().filter_map(|(key, _)| key.strip_prefix(PROMPT)).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    format!("the model has no prompt named {name:?}; it has {known}")
}
