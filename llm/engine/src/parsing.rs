//! How the answer in a chat is taken apart, whichever front end asks for it.

use kvern_text::{AnswerFormat, AnswerReader, ChatOptions, Detokenizer, StopFilter, Tokenizer};

use crate::budget::ReasoningBudget;

/// An answer's format, and the budget for its reasoning. By default all that the model writes is content.
#[derive(Clone, Debug, Default)]
pub struct Parsing {
    format: AnswerFormat,
    markers: Vec<u32>,
    pub(crate) budget: Option<ReasoningBudget>,
}

impl Parsing {
    /// For the answer to a prompt that was written with `options`.
    pub fn new(format: &AnswerFormat, options: &ChatOptions, tokenizer: &Tokenizer) -> Self {
        let budget =
            options.reasoning_budget.and_then(|tokens| ReasoningBudget::new(tokens, format, tokenizer));
        Self { format: format.clone(), markers: format.markers(tokenizer), budget }
    }

    pub(crate) fn reader(&self, decoder: Detokenizer, stop: StopFilter) -> AnswerReader {
        AnswerReader::new(&self.format, self.markers.clone(), decoder, stop)
    }
}
