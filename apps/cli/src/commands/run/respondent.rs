//! What answers a conversation: a model in this process, or a server.

use std::time::Duration;

use kvern_base::log;
use kvern_runtime::{Message, Stats};

use crate::flags::SamplingFlags;
use crate::outcome::Result;

/// How often a silent answer looks whether it has been cancelled.
pub const PATIENCE: Duration = Duration::from_millis(100);

pub enum Reply {
    Answer(Message),
    /// There is none, for this cause, but a chat can go on.
    Refused(String),
}

pub trait Respondent {
    /// Fails unless a message may have pictures.
    fn check_sight(&self) -> Result;

    /// Whether a conversation [leaves its answer too little room](is_crowded).
    fn is_crowded_by(&self, messages: &[Message]) -> bool;

    /// Prints the answer as it comes, until it ends or is `cancelled`.
    fn answer(
        &mut self,
        messages: &[Message],
        sampling: &SamplingFlags,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Reply>;
}

/// An answer needs a quarter of the context, unless it is limited to less.
pub fn is_crowded(prompt: usize, context: usize, max_tokens: Option<usize>) -> bool {
    prompt + (context / 4).min(max_tokens.unwrap_or(usize::MAX)) > context
}

/// Says how an answer went.
pub fn report(answer: &Message, stats: Stats) {
    let Stats { cached, prompt, generated, decoding, drafted, accepted, finish } = stats;
    if answer.content.is_empty() && !answer.reasoning.is_empty() && finish.is_some() {
        log::warn!("the model ended in its reasoning, so there is no answer");
    }
    let cached = if cached > 0 { format!(" after {cached} cached") } else { String::new() };
    let (read, reading, writing) = (prompt.tokens, prompt.rate(), decoding.rate());
    let drafts =
        if drafted > 0 { format!("; drafts: {accepted} of {drafted} accepted") } else { String::new() };
    log::info!(
        "[prompt: {read} tokens{cached}, {reading:.1}/s; answer: {generated} tokens, {writing:.1}/s{drafts}]"
    );
}
