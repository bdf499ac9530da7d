//! Streams a model's answer to a prompt.

use std::time::Instant;

use kvern_text::{DecodeOptions, Decoder, StopFilter};

use crate::transcript::Transcript;
use crate::{Engine, Error, Feed, Rows, Sampler, SequenceId, Stats};

/// What to continue, and when to stop short of an end token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The whole prompt, including any part that the sequence already holds.
    pub prompt: &'a [u32],
    /// How much of it the next prompt is likely to begin with, if not all: in a chat, what precedes the
    /// generation prompt. Sliding and recurrent layers keep a checkpoint there.
    pub settled: Option<usize>,
    /// The most tokens to generate. The context caps it.
    pub max_tokens: Option<usize>,
    /// Strings that end the answer and are left out of it.
    pub stop: &'a [String],
    /// How tokens become text.
    pub decode: DecodeOptions,
}

/// Where a prompt wants its checkpoint. That is before its last token, so that it can be answered again.
pub(crate) fn checkpoint_len(prompt: &[u32], settled: Option<usize>) -> usize {
    settled.unwrap_or(usize::MAX).min(prompt.len() - 1)
}

/// An answer in the making. Each [`advance`](Self::advance) is one step of the model; to cancel, drop it.
///
/// It holds neither the engine nor the sampler, so several can be under way.
pub struct Generation {
    sequence: SequenceId,
    transcript: Transcript,
}

impl Generation {
    /// Prepares to answer in `sequence`, keeping whatever part of the prompt it holds.
    pub fn start(
        engine: &mut Engine,
        sequence: SequenceId,
        Request { prompt, settled, max_tokens, stop, decode }: Request,
    ) -> Result<Self, Error> {
        let cached = prompt.len() - engine.reuse_prefix(sequence, prompt)?.len();
        engine.checkpoint_at(sequence, checkpoint_len(prompt, settled));
        let (decoder, stop) = (Decoder::new(decode), StopFilter::new(stop));
        let mut transcript = Transcript::new(prompt.to_vec(), max_tokens, engine.context(), decoder, stop);
        transcript.tokens.reserve(transcript.limit.0);
        transcript.stats.cached = cached;
        Ok(Self { sequence, transcript })
    }

    /// Computes a chunk of the prompt or one token, and returns any text that has become certain.
    /// `None` once the answer has ended.
    pub fn advance(&mut self, engine: &mut Engine, sampler: &mut Sampler) -> Result<Option<String>, Error> {
        let Self { sequence, ref mut transcript } = *self;
        if transcript.stats.finish.is_some() {
            return Ok(None);
        }
        let started = Instant::now();
        let pending = &transcript.tokens[engine.tokens(sequence).len()..];
        let tokens = &pending[..pending.len().min(engine.chunk())];
        let logits = if tokens.len() == pending.len() { Rows::Last } else { Rows::None };
        let logits = engine.step(&[Feed { sequence, tokens, logits }])?.next();
        let token = logits.map(|logits| sampler.sample(logits, &transcript.tokens)).transpose()?;

        let stats = &mut transcript.stats;
        let timing = if stats.generated == 0 { &mut stats.prompt } else { &mut stats.decoding };
        timing.tokens += tokens.len();
        timing.time += started.elapsed();
        Ok(Some(token.map(|token| transcript.accept(sampler.tokenizer(), token)).unwrap_or_default()))
    }

    /// The counts and times so far.
    pub fn stats(&self) -> Stats {
        self.transcript.stats
    }
}
