//! Streams a model's answer to a prompt.

use std::time::Instant;

use kvern_text::{DecodeOptions, Detokenizer, Part, StopFilter};

use crate::drafts::Room;
use crate::transcript::Transcript;
use crate::{BatchEntry, Engine, Error, Parsing, Rows, Sampler, SequenceId, Stats};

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
    /// Strings that end the answer's content and are left out of it.
    pub stop: &'a [String],
    /// How tokens become text.
    pub decode: DecodeOptions,
    /// In a chat, how the answer is taken apart.
    pub parsing: Option<&'a Parsing>,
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
    /// The tokens of the latest step.
    fed: Vec<u32>,
}

impl Generation {
    /// Prepares to answer in `sequence`, keeping whatever part of the prompt it holds.
    pub fn start(
        engine: &mut Engine,
        sequence: SequenceId,
        Request { prompt, settled, max_tokens, stop, decode, parsing }: Request,
    ) -> Result<Self, Error> {
        let cached = prompt.len() - engine.reuse_prefix(sequence, prompt)?.len();
        engine.checkpoint_at(sequence, checkpoint_len(prompt, settled));
        let (decoder, stop) = (Detokenizer::new(decode), StopFilter::new(stop));
        let parsing = parsing.cloned().unwrap_or_default();
        let mut transcript =
            Transcript::new(prompt.to_vec(), max_tokens, engine.context(), decoder, stop, parsing);
        transcript.tokens.reserve(transcript.limit.0);
        transcript.stats.cached = cached;
        Ok(Self { sequence, transcript, fed: Vec::with_capacity(engine.chunk()) })
    }

    /// As [`next_parts`](Self::next_parts), for a caller that wants only the content.
    pub fn advance(&mut self, engine: &mut Engine, sampler: &mut Sampler) -> Result<Option<String>, Error> {
        let content = |part| if let Part::Text(text) = part { Some(text) } else { None };
        Ok(self.next_parts(engine, sampler)?.map(|parts| parts.into_iter().filter_map(content).collect()))
    }

    /// Computes a chunk of the prompt, or one token and any drafted after it, and returns the parts that have become
    /// certain. `None` once the answer has ended.
    pub fn next_parts(
        &mut self,
        engine: &mut Engine,
        sampler: &mut Sampler,
    ) -> Result<Option<Vec<Part>>, Error> {
        if self.transcript.stats.finish.is_some() {
            return Ok(None);
        }
        let (started, Self { sequence, transcript, fed }) = (Instant::now(), &mut *self);
        let (held, known, before) =
            (engine.tokens(*sequence).len(), transcript.tokens.len(), transcript.stats);
        let room = if known == held + 1 { transcript.room_to_draft().min(engine.drafts()) } else { 0 };
        let room = Room { tokens: room.min(engine.chunk() - 1), beside: 1 };
        let drafted = engine.draft(*sequence, &mut transcript.tokens, room);
        transcript.stats.drafted += drafted;
        fed.clear();
        fed.extend(transcript.tokens[held..].iter().take(engine.chunk()));
        transcript.tokens.truncate(known);

        let parts = match self.step(engine, sampler, drafted) {
            // The fault may lie with a drafted token that would never have been chosen.
            Err(Error::NotFinite(_) | Error::CacheFull) if drafted > 0 => {
                self.fed.truncate(1);
                self.step(engine, sampler, 0)?
            }
            parts => parts?,
        };
        let stats = &mut self.transcript.stats;
        let timing = if before.generated == 0 { &mut stats.prompt } else { &mut stats.decoding };
        timing.tokens += engine.tokens(self.sequence).len() - held;
        timing.time += started.elapsed();
        Ok(Some(parts))
    }

    fn step(
        &mut self,
        engine: &mut Engine,
        sampler: &mut Sampler,
        drafted: usize,
    ) -> Result<Vec<Part>, Error> {
        let Self { sequence, ref mut transcript, fed: ref tokens } = *self;
        let is_last = engine.tokens(sequence).len() + tokens.len() >= transcript.tokens.len();
        let logits = if is_last { Rows::Drafted(drafted) } else { Rows::None };
        let mut parts = Vec::new();
        engine.forward([BatchEntry { sequence, tokens, logits }])?;
        let rows = engine.logits(sequence);
        let (accepted, outcome) =
            transcript.follow(&tokens[tokens.len() - drafted..], rows, |transcript, logits| {
                let token = transcript.sample(sampler, logits)?;
                parts.extend(transcript.accept(sampler.tokenizer(), token));
                Ok(())
            });
        engine.commit(sequence, accepted);
        outcome.map(|()| parts)
    }

    /// The counts and times so far.
    pub fn stats(&self) -> Stats {
        self.transcript.stats
    }
}
