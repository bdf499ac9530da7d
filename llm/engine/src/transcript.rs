//! A prompt and its answer so far: the tokens, their parts, and whether the answer has ended.

use std::time::Duration;

use kvern_text::{AnswerReader, Detokenizer, Part, StopFilter, Tokenizer};

use crate::budget::ReasoningBudget;
use crate::{Error, Logits, Parsing, Row, Sampler};

/// Added to the logit of a token that must come next. No bias or penalty in a request outweighs it.
const INSISTENCE: f32 = 1e12;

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
    reader: AnswerReader,
    budget: Option<ReasoningBudget>,
}

impl Transcript {
    /// The prompt must fit the context, which caps `max_tokens`.
    pub fn new(
        prompt: Vec<u32>,
        max_tokens: Option<usize>,
        context: usize,
        decoder: Detokenizer,
        stop: StopFilter,
        parsing: Parsing,
    ) -> Self {
        let room = context - prompt.len();
        let limit = match max_tokens {
            Some(max_tokens) if max_tokens <= room => (max_tokens, Finish::TokenLimit),
            _ => (room, Finish::ContextFull),
        };
        let stats = Stats { finish: (limit.0 == 0).then_some(limit.1), ..Stats::default() };
        Self { tokens: prompt, stats, limit, reader: parsing.reader(decoder, stop), budget: parsing.budget }
    }

    /// Chooses the next token. One that closes reasoning goes through the sampler too, so that a grammar follows it.
    pub fn sample(&mut self, sampler: &mut Sampler, logits: &mut Row) -> Result<u32, Error> {
        let Some(due) = self.budget.as_mut().and_then(|budget| budget.due(&self.reader)) else {
            return sampler.sample_row(logits, &self.tokens);
        };
        let mut logits = logits.whole()?.to_vec();
        if let Some(logit) = logits.get_mut(due as usize) {
            *logit += INSISTENCE;
        }
        sampler.sample(&logits, &self.tokens)
    }

    /// Adds a token to the answer, and returns the parts that have become certain.
    pub fn accept(&mut self, tokenizer: &Tokenizer, token: u32) -> Vec<Part> {
        self.tokens.push(token);
        self.stats.generated += 1;
        if let Some(budget) = &mut self.budget {
            budget.spend(token, &self.reader);
        }
        let (limit, reason) = self.limit;
        let (parts, finish) = if tokenizer.ends_generation(token) {
            (self.reader.finish(), Some(Finish::EndToken))
        } else if self.stats.generated == limit {
            ([self.reader.push(tokenizer, token), self.reader.cut_short()].concat(), Some(reason))
        } else {
            (self.reader.push(tokenizer, token), None)
        };
        self.stats.finish = self.stop_string().map(|_| Finish::StopString).or(finish);
        parts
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
        self.reader.stopped()
    }
}
