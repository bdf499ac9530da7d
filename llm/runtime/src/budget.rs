//! Closes a model's reasoning once it has used up its tokens.

use std::collections::VecDeque;

use kvern_engine::Steering;
use kvern_text::{AnswerFormat, AnswerReader, EncodeOptions, ReasoningFormat, Tokenizer};

/// How many tokens past the budget the model may take to finish a character, or a marker of its own.
const GRACE: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct ReasoningBudget {
    tokens: usize,
    spent: usize,
    /// The tokens that close reasoning.
    closing: Vec<u32>,
    /// The tokens that open content, in a format that would let the model reason again.
    content: Vec<u32>,
    /// Whether the model may still choose between content and a call.
    may_call: bool,
    /// The tokens that must come next.
    due: VecDeque<u32>,
}

impl ReasoningBudget {
    /// `None` if the format has no reasoning.
    pub fn new(tokens: usize, format: &AnswerFormat, tokenizer: &Tokenizer) -> Option<Self> {
        let reasoning = format.reasoning?;
        let encode =
            |text: &str| tokenizer.encode(text, EncodeOptions { add_bos: false, parse_special: true });
        // Models that write this marker have learnt it on a line of its own.
        let line_end = if reasoning == ReasoningFormat::THINK { "\n" } else { "" };
        Some(Self {
            tokens,
            spent: 0,
            closing: encode(&[line_end, reasoning.close].concat()),
            content: encode(reasoning.content.first().unwrap_or(&"")),
            may_call: !format.calls.is_empty(),
            due: VecDeque::new(),
        })
    }

    /// How the tokens are chosen that follow what `reader` has read.
    pub fn steering(&mut self, reader: &AnswerReader) -> Steering {
        let grace = if reader.is_undecided() { GRACE } else { 0 };
        if self.due.is_empty() && reader.is_reasoning() && self.spent >= self.tokens.saturating_add(grace) {
            self.due.extend(&self.closing);
            if !std::mem::take(&mut self.may_call) {
                self.due.extend(&self.content);
            }
        }
        match self.due.front() {
            Some(&token) => Steering::Force(token),
            None if reader.may_reason() => Steering::Within(self.tokens.saturating_sub(self.spent).max(1)),
            None => Steering::Free,
        }
    }

    /// Notes the token that was chosen, before `reader` reads it.
    pub fn spend(&mut self, token: u32, reader: &AnswerReader) {
        self.spent += usize::from(reader.is_reasoning());
        // A grammar may have ruled out the token that was due.
        if self.due.pop_front() != Some(token) {
            self.due.clear();
        }
    }
}
