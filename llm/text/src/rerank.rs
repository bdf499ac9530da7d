//! The prompt that asks a decoder whether a document answers a query.

use kvern_files::Metadata;

use crate::{Result, Tokenizer};

const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

/// A text with places for `{query}` and `{document}`, such as Qwen 3's reranker has.
#[derive(Clone, Copy, Debug)]
pub struct RerankTemplate<'m>(&'m str);

impl<'m> RerankTemplate<'m> {
    /// The key that holds it.
    pub const KEY: &'static str = "tokenizer.chat_template.rerank";

    /// The model's template, if it has one.
    pub fn from_metadata(metadata: &'m Metadata) -> Result<Option<Self>> {
        match metadata.get::<&str>(Self::KEY)? {
            Some(source) if !source.contains(QUERY) || !source.contains(DOCUMENT) => {
                Err(metadata.invalid(Self::KEY, format!("a text that has {QUERY} and {DOCUMENT}")).into())
            }
            source => Ok(source.map(Self)),
        }
    }

    /// The tokens of the prompt. Only the template makes control tokens, and only its own places are filled.
    pub fn encode(&self, tokenizer: &Tokenizer, query: &str, document: &str) -> Vec<u32> {
        let fill = |text: &str| {
            Vec::from_iter(text.split(QUERY).map(|piece| piece.replace(DOCUMENT, document))).join(query)
        };
        tokenizer.encode_parts(tokenizer.split_at_controls(self.0).map(|(text, control)| (fill(text), control)))
    }
}
