//! One answer that is asked of the scheduler, and what it hears back.

use std::ops::Range;
use std::time::Instant;

use kvern_text::{Detokenizer, Part, StopFilter};

use crate::generate::checkpoint_len;
use crate::transcript::Transcript;
use crate::{Error, Logits, Parsing, Sampler, Score, Stats};

/// A prompt to continue.
pub struct Job<'m> {
    /// The whole prompt.
    pub prompt: Vec<u32>,
    /// As in [`Request::settled`](crate::Request::settled).
    pub settled: Option<usize>,
    /// The most tokens to generate. The context caps it.
    pub max_tokens: Option<usize>,
    /// Chooses them.
    pub sampler: Sampler<'m>,
    /// Turns them into text.
    pub decoder: Detokenizer,
    /// Ends the content of that text.
    pub stop: StopFilter,
    /// In a chat, takes the text apart.
    pub parsing: Parsing,
    /// Gives each token a [`Score`], with this many of the likeliest.
    pub logprobs: Option<usize>,
    /// With `logprobs`, also scores the prompt, none of which can then come from the cache.
    pub scores_prompt: bool,
    /// Whether pages that were computed for other jobs may serve.
    pub reuses_cache: bool,
}

impl<'m> Job<'m> {
    /// A job with no limit, stop strings or scores.
    pub fn new(prompt: Vec<u32>, sampler: Sampler<'m>) -> Self {
        Self {
            prompt,
            settled: None,
            max_tokens: None,
            sampler,
            decoder: Detokenizer::default(),
            stop: StopFilter::default(),
            parsing: Parsing::default(),
            logprobs: None,
            scores_prompt: false,
            reuses_cache: true,
        }
    }
}

/// News of a job. The last is [`Event::Finished`] or [`Event::Failed`].
#[derive(Debug)]
pub enum Event {
    /// The next scores of the prompt. They start at its second token, as nothing predicts the first.
    PromptScores(Vec<Score>),
    /// The next token of the answer.
    Token {
        /// Its id.
        token: u32,
        /// The parts that have become certain.
        parts: Vec<Part>,
        /// Its score, if that was asked for.
        score: Option<Score>,
    },
    /// The answer is complete.
    Finished {
        /// Its counts, its times and why it ended.
        stats: Stats,
        /// The stop string, if one ended it.
        stop: Option<String>,
    },
    /// The job cannot go on. Others do.
    Failed(Error),
}

/// Whoever waits for a job.
pub trait Listener {
    /// Takes an event, without waiting.
    fn hear(&mut self, event: Event);

    /// Whether nobody wants the answer any more, which cancels the job before the next step.
    fn has_left(&self) -> bool;
}

/// A job's progress, which outlives the loss of its pages.
pub(super) struct Task<'m, L> {
    pub transcript: Transcript,
    pub listener: L,
    pub has_ended: bool,
    pub checkpoint_len: usize,
    sampler: Sampler<'m>,
    logprobs: Option<usize>,
    reuses_cache: bool,
    prompt_len: usize,
    /// How many tokens of the prompt have had their logits used, if it is to be scored.
    scored: Option<usize>,
    /// The furthest that the prompt has been computed or found.
    reached: usize,
    /// When the prompt was begun, and then when the first token came.
    since: Option<Instant>,
}

impl<'m, L: Listener> Task<'m, L> {
    pub fn new(job: Job<'m>, listener: L, context: usize) -> Self {
        let Job {
            prompt,
            settled,
            max_tokens,
            sampler,
            decoder,
            stop,
            parsing,
            logprobs,
            scores_prompt,
            reuses_cache,
        } = job;
        let (prompt_len, scored) = (prompt.len(), logprobs.filter(|_| scores_prompt).map(|_| 0));
        let checkpoint_len = checkpoint_len(&prompt, settled);
        let transcript = Transcript::new(prompt, max_tokens, context, decoder, stop, parsing);
        let (has_ended, reached, since) = Default::default();
        Self {
            transcript,
            listener,
            has_ended,
            checkpoint_len,
            sampler,
            logprobs,
            reuses_cache,
            prompt_len,
            scored,
            reached,
            since,
        }
    }

    /// The tokens that may come from the cache: not the last, nor any other whose logits are needed.
    pub fn reusable(&self) -> &[u32] {
        let tokens = &self.transcript.tokens;
        let is_new = self.transcript.stats.generated == 0;
        match self.scored {
            Some(scored) if is_new => &tokens[..scored],
            _ if is_new && !self.reuses_cache => &[],
            _ => &tokens[..tokens.len() - 1],
        }
    }

    /// Notes that the cache gave the tokens up to `held`.
    pub fn found(&mut self, held: usize) {
        let held = held.min(self.prompt_len);
        self.transcript.stats.cached += held.saturating_sub(self.reached);
        self.reached = self.reached.max(held);
    }

    /// How many tokens to compute after `held`, and which need logits, given room for so many of each.
    pub fn next_feed(&self, held: usize, tokens: usize, outputs: usize) -> (usize, Range<usize>) {
        let pending = self.transcript.tokens.len() - held;
        let first_wanted = match self.scored {
            Some(scored) if self.transcript.stats.generated == 0 => scored - held,
            _ => pending - 1,
        };
        let len = pending.min(tokens).min(first_wanted + outputs);
        (len, first_wanted.min(len)..len)
    }

    /// Takes the logits of a step that began at `started`, and brought the sequence to `held` tokens and then a
    /// `draft`. Returns how much of that stands.
    pub fn absorb(&mut self, held: usize, draft: &[u32], mut rows: Logits, started: Instant) -> usize {
        self.reached = self.reached.max(held.min(self.prompt_len));
        if let Err(error) = self.score_prompt(held + draft.len() + 1 - rows.remaining(), &mut rows) {
            self.fail(error);
            return 0;
        }
        let Self { transcript, sampler, listener, logprobs, prompt_len, since, .. } = self;
        let since = since.get_or_insert(started);
        let (standing, outcome) = transcript.follow(draft, rows, |transcript, logits| {
            let stats = &mut transcript.stats;
            if stats.generated == 0 {
                (stats.prompt.tokens, stats.prompt.time) = (*prompt_len - stats.cached, since.elapsed());
                *since = Instant::now();
            } else {
                (stats.decoding.tokens, stats.decoding.time) = (stats.generated, since.elapsed());
            }
            // A job for no tokens still computes its prompt, to score it or to warm the cache.
            if stats.finish.is_none() {
                let token = transcript.sample(sampler, logits)?;
                let score = match *logprobs {
                    Some(top_len) => Some(Score::new(logits.whole()?, token, top_len)),
                    None => None,
                };
                listener.hear(Event::Token {
                    token,
                    parts: transcript.accept(sampler.tokenizer(), token),
                    score,
                });
            }
            if transcript.stats.finish.is_some() {
                self.has_ended = true;
                let stop = transcript.stop_string().map(String::from);
                listener.hear(Event::Finished { stats: transcript.stats, stop });
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| self.fail(error));
        standing
    }

    /// Takes the rows that predict tokens of the prompt, from the one at `first`.
    fn score_prompt(&mut self, first: usize, rows: &mut Logits) -> Result<(), Error> {
        let mut scores = Vec::new();
        for &token in self.transcript.tokens.iter().skip(first) {
            let Some(mut row) = rows.next_row() else { break };
            scores.push(Score::new(row.whole()?, token, self.logprobs.unwrap_or(0)));
        }
        if let Some(scored) = self.scored.as_mut().filter(|_| !scores.is_empty()) {
            *scored += scores.len();
            self.listener.hear(Event::PromptScores(scores));
        }
        Ok(())
    }

    pub fn fail(&mut self, error: Error) {
        self.has_ended = true;
        self.listener.hear(Event::Failed(error));
    }
}
