//! How far an answer has come, and why it ended.

use std::time::Duration;

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    EndToken,
    /// It reached a stop string.
    StopString,
    /// It reached the most tokens that were asked for.
    TokenLimit,
    /// It filled the context.
    ContextFull,
}

/// A number of tokens and the time that the model took over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// The tokens.
    pub tokens: usize,
    /// The time.
    pub time: Duration,
}

impl Timing {
    /// Tokens a second; 0 if there were none.
    pub fn rate(&self) -> f64 {
        if self.tokens == 0 { 0.0 } else { self.tokens as f64 / self.time.as_secs_f64() }
    }
}

/// How far an answer has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Tokens of the prompt that the cache already held.
    pub cached: usize,
    /// Tokens of the prompt that were computed.
    pub prompt: Timing,
    /// Tokens of the answer, any end token included.
    pub generated: usize,
    /// The steps after the prompt, which gives the first token of the answer.
    pub decoding: Timing,
    /// Tokens that were drafted.
    pub drafted: usize,
    /// Those of them that proved right.
    pub accepted: usize,
    /// Why the answer ended, once it has.
    pub finish: Option<Finish>,
}
