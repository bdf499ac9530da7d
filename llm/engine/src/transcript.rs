//! A prompt and its answer so far: the tokens, their text, and whether the answer has ended.

use std::time::Duration;

use kvern_text::{Decoder, StopFilter, Tokenizer};

use crate::{Error, Logits, Row};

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

pub(crate) struct Transcript {
    /// The prompt, then the answer.
    pub tokens: Vec<u32>,
    pub stats: Stats,
    /// The most tokens in the answer, and the reason.
    pub limit: (usize, Finish),
    decoder: Decoder,
    stop: StopFilter,
}

impl Transcript {
    /// The prompt must fit the context, which caps `max_tokens`.
    pub fn new(
        prompt: Vec<u32>,
        max_tokens: Option<usize>,
        context: usize,
        decoder: Decoder,
        stop: StopFilter,
    ) -> Self {
        let room = context - prompt.len();
        let limit = match max_tokens {
            Some(max_tokens) if max_tokens <= room => (max_tokens, Finish::TokenLimit),
            _ => (room, Finish::ContextFull),
        };
        let stats = Stats { finish: (limit.0 == 0).then_some(limit.1), ..Stats::default() };
        Self { tokens: prompt, stats, limit, decoder, stop }
    }

    /// Adds a token to the answer, and returns any text that has become certain.
    pub fn accept(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        self.tokens.push(token);
        self.stats.generated += 1;
        let (limit, reason) = self.limit;
        let (mut text, finish) = if tokenizer.ends_generation(token) {
            (String::new(), Some(Finish::EndToken))
        } else {
            let text = self.stop.push(&self.decoder.push(tokenizer, token));
            (text, (self.stats.generated == limit).then_some(reason))
        };
        if finish.is_some() {
            text += &self.stop.push(&self.decoder.finish());
            text += &self.stop.finish();
        }
        self.stats.finish = self.stop_string().map(|_| Finish::StopString).or(finish);
        text
    }

    /// The most tokens that are worth drafting. A step gives one more than it accepts.
    pub fn room_to_draft(&self) -> usize {
        if self.stats.generated == 0 { 0 } else { self.limit.0.saturating_sub(self.stats.generated + 1) }
    }

    /// Lets `extend` add a token from each row of logits, for as long as those are the tokens of `draft`, which led
    /// to the later rows. Returns how many of the draft's stand.
    pub fn follow(
        &mut self,
        draft: &[u32],
        mut rows: Logits,
        mut extend: impl FnMut(&mut Self, &mut Row) -> Result<(), Error>,
    ) -> (usize, Result<(), Error>) {
        let mut standing = 0;
        while let Some(mut logits) = rows.next_row() {
            let outcome = extend(self, &mut logits);
            if outcome.is_err() || self.stats.finish.is_some() || self.tokens.last() != draft.get(standing) {
                return (standing, outcome);
            }
            self.stats.accepted += 1;
            standing += 1;
        }
        (0, Ok(()))
    }

    /// The stop string that ended the answer.
    pub fn stop_string(&self) -> Option<&str> {
        self.stop.stopped()
    }
}
