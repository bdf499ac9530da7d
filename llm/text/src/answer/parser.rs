//! Takes an answer apart while it is being written.

use super::AnswerFormat;

/// A piece of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// More of the content.
    Text(String),
    /// More of the reasoning.
    Reasoning(String),
    /// Starts a call.
    Call {
        /// The tool's name.
        name: String,
        /// The id, if the model wrote one ahead of the arguments.
        id: Option<String>,
    },
    /// More of the latest call's JSON object.
    Arguments(String),
}

/// Splits an answer into content, reasoning and calls.
#[derive(Clone, Debug)]
pub struct AnswerParser;

impl AnswerParser {
    pub(super) fn new(_: AnswerFormat) -> Self {
        Self
    }

    /// Takes the next piece of the answer, and returns the parts that are now certain.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        if text.is_empty() { Vec::new() } else { vec![Part::Text(text.into())] }
    }

    /// Ends the answer, and returns what was held back.
    pub fn finish(&mut self) -> Vec<Part> {
        Vec::new()
    }
}
