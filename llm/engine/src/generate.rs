//! Streams a model's answer to a prompt.

use std::time::{Duration, Instant};

use kvern_text::{DecodeOptions, Decoder, StopFilter, Tokenizer};

use crate::{Engine, Error, Feed, Rows, Sampler, SequenceId};

/// What to continue, and when to stop short of an end token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The whole prompt, including any part that the sequence already holds.
    pub prompt: &'a [u32],
    /// The most tokens to generate. The context caps it.
    pub max_tokens: Option<usize>,
    /// Strings that end the answer and are left out of it.
    pub stop: &'a [String],
    /// How tokens become text.
    pub decode: DecodeOptions,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    EndToken,
    /// It reached a stop string.
    StopString,
    /// It reached [`Request::max_tokens`].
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

/// How far a [`Generation`] has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Tokens of the prompt that the sequence already held.
    pub cached: usize,
    /// Tokens of the prompt that were computed.
    pub prompt: Timing,
    /// Tokens of the answer, any end token included.
    pub generated: usize,
    /// The steps after the prompt, which gives the first token of the answer.
    pub decoding: Timing,
    /// Why the answer ended, once it has.
    pub finish: Option<Finish>,
}

/// An answer in the making. Each [`advance`](Self::advance) is one step of the model; to cancel, drop it.
///
/// It holds neither the engine nor the sampler, so several can be under way.
pub struct Generation {
    sequence: SequenceId,
    /// The prompt, then the answer.
    tokens: Vec<u32>,
    limit: (usize, Finish),
    decoder: Decoder,
    stop: StopFilter,
    stats: Stats,
}

impl Generation {
    /// Prepares to answer in `sequence`, keeping whatever part of the prompt it holds.
    pub fn start(
        engine: &mut Engine,
        sequence: SequenceId,
        Request { prompt, max_tokens, stop, decode }: Request,
    ) -> Result<Self, Error> {
        let cached = prompt.len() - engine.reuse_prefix(sequence, prompt)?.len();
        let room = engine.context() - prompt.len();
        let limit = match max_tokens {
            Some(max_tokens) if max_tokens <= room => (max_tokens, Finish::TokenLimit),
            _ => (room, Finish::ContextFull),
        };
        let mut tokens = Vec::with_capacity(prompt.len() + limit.0);
        tokens.extend_from_slice(prompt);
        let stats = Stats { cached, finish: (limit.0 == 0).then_some(limit.1), ..Stats::default() };
        let decoder = Decoder::new(decode);
        Ok(Self { sequence, tokens, limit, decoder, stop: StopFilter::new(stop), stats })
    }

    /// Computes a chunk of the prompt or one token, and returns any text that has become certain.
    /// `None` once the answer has ended.
    pub fn advance(&mut self, engine: &mut Engine, sampler: &mut Sampler) -> Result<Option<String>, Error> {
        if self.stats.finish.is_some() {
            return Ok(None);
        }
        let started = Instant::now();
        let pending = &self.tokens[engine.tokens(self.sequence).len()..];
        let tokens = &pending[..pending.len().min(engine.chunk())];
        let logits = if tokens.len() == pending.len() { Rows::Last } else { Rows::None };
        let logits = engine.step(&[Feed { sequence: self.sequence, tokens, logits }])?.next();
        let token = logits.map(|logits| sampler.sample(logits, &self.tokens)).transpose()?;

        let timing =
            if self.stats.generated == 0 { &mut self.stats.prompt } else { &mut self.stats.decoding };
        timing.tokens += tokens.len();
        timing.time += started.elapsed();
        Ok(Some(token.map(|token| self.accept(sampler.tokenizer(), token)).unwrap_or_default()))
    }

    /// The counts and times so far.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    fn accept(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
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
        self.stats.finish = self.stop.stopped().map(|_| Finish::StopString).or(finish);
        text
    }
}
