//! The parts of an answer, as they are written.

use kvern_runtime::Score;

use super::Finish;

/// Something new in an [`Answer`](super::Answer).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A step of prefill is done, and this many of the prompt's tokens with it. Only a long prompt has these.
    Prefill(usize),
    /// The next token. What it adds to the text, the reasoning or a call follows, once that is certain.
    Token(u32),
    /// The logprobs of that token, if they were asked for.
    Logprobs(Logprobs),
    /// Those of the prompt's next token, if they were asked for. Nothing predicts its first.
    PromptLogprobs(Logprobs),
    /// More of the answer's text.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// A tool call starts.
    #[non_exhaustive]
    ToolCall {
        /// Ties it to its result.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of the latest call's JSON object.
    ToolArguments(String),
    /// The answer is complete.
    Finished(Finish),
}

/// How likely the model found a token, before any bias, penalty, grammar or temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token.
    pub token: u32,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The likeliest tokens in its place and their logprobs, from the highest.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    pub(super) fn of(Score { actual, top }: Score) -> Self {
        let top = top.iter().map(|likely| (likely.token, likely.logprob)).collect();
        Self { token: actual.token, logprob: actual.logprob, top }
    }
}
