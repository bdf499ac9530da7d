//! What a model is asked to continue.

use kvern_runtime::{Infill, Input};

use super::{GenerateOptions, Message};
use crate::Result;

/// What a model is asked to continue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prompt<'a> {
    /// A conversation, through the chat template. Reasoning and tool calls are parsed out of its answer.
    Chat(&'a [Message]),
    /// A text, with BOS if the model wants one. A spelling such as `<|im_end|>` in it is that control token.
    Text(&'a str),
    /// Exactly these tokens.
    Tokens(&'a [u32]),
    /// Code with a gap, for a model that was trained to fill one.
    Infill {
        /// The text before the gap.
        prefix: &'a str,
        /// The text after it.
        suffix: &'a str,
    },
}

impl Prompt<'_> {
    pub(super) fn for_runtime(self, options: &GenerateOptions) -> Result<Input> {
        Ok(match self {
            Self::Chat(messages) => options.chat(messages)?.into(),
            Self::Text(text) => Input::prompt(text),
            Self::Tokens(tokens) => Input::prompt(tokens.to_vec()),
            Self::Infill { prefix, suffix } => {
                Input::Infill(Infill { prefix: prefix.into(), suffix: suffix.into(), files: Vec::new() })
            }
        })
    }
}
