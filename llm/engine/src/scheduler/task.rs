//! A job's progress, which outlives the loss of its pages.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::job::{CacheUse, Decoding, Job, JobId, Output, OutputKind, Steering, Work};
use crate::{Error, Finish, Logits, Prompt, Score, Stats};

pub(super) struct Task {
    pub id: JobId,
    pub prompt: Prompt,
    /// The prompt, then the answer.
    pub tokens: Vec<u32>,
    pub cache: CacheUse,
    /// Where the prompt wants its checkpoint. That is before its last token, so that it can be answered again.
    pub checkpoint_len: usize,
    /// How many of its tokens the disk cache may still give. Until that is settled, it computes none.
    pub to_recall: Option<usize>,
    pub steering: Steering,
    pub stats: Stats,
    pub has_ended: bool,
    /// How long its latest token took to sample. `None` if its settings are always quick.
    pub sampling_time: Option<Duration>,
    /// The latest step that it had a part in.
    pub last_step: u64,
    work: Work,
    /// The most tokens in the answer, and the reason.
    limit: (usize, Finish),
    /// How many tokens of the prompt have had their logits used, if it is to be scored.
    scored: Option<usize>,
    /// The sum of the rows that have been pooled, added in their own order.
    sums: Vec<f64>,
    /// The furthest that the prompt has been computed or found.
    reached: usize,
    /// When prefill began, and then when the first token came.
    since: Option<Instant>,
}

/// A job's part in a step.
#[derive(Default)]
pub(super) struct Entry {
    /// The position of the first token.
    pub start: usize,
    /// The tokens to compute, and then any that are drafted.
    pub tokens: Vec<u32>,
    pub drafted: usize,
    /// Those before the draft that need a row of output. Each drafted token has one too.
    pub rows: Range<usize>,
    /// How many of the drafted tokens proved right.
    pub accepted: usize,
    /// Whether the step had no time left to sample it.
    pub is_put_off: bool,
}

impl Entry {
    /// Counts the tokens after the first as drafted, and returns how many of those are new.
    pub fn count_drafted(&mut self, task: &mut Task) -> usize {
        let new = self.tokens.len() - 1 - self.drafted;
        self.drafted += new;
        task.stats.drafted += new;
        new
    }
}

impl Task {
    /// The prompt must fit the context, and have a token.
    pub fn new(id: JobId, Job { prompt, settled, cache, work }: Job, context: usize) -> Self {
        let decoding = if let Work::Generate(decoding) = &work { Some(decoding) } else { None };
        let room = context - prompt.tokens.len();
        let limit = match decoding.and_then(|decoding| decoding.max_tokens) {
            Some(max_tokens) if max_tokens <= room => (max_tokens, Finish::TokenLimit),
            _ => (room, Finish::ContextFull),
        };
        let scores_prompt = decoding.is_some_and(|it| it.scores_prompt && it.logprobs.is_some());
        let may_be_slow = decoding.is_some_and(|decoding| decoding.sampler.may_be_slow());
        Self {
            id,
            tokens: prompt.tokens.clone(),
            checkpoint_len: settled.unwrap_or(usize::MAX).min(prompt.tokens.len() - 1),
            prompt,
            cache,
            to_recall: None,
            steering: Steering::Free,
            stats: Stats::default(),
            has_ended: false,
            sampling_time: may_be_slow.then_some(Duration::ZERO),
            last_step: 0,
            work,
            limit,
            scored: scores_prompt.then_some(0),
            sums: Vec::new(),
            reached: 0,
            since: None,
        }
    }

    pub fn generates(&self) -> bool {
        matches!(self.work, Work::Generate(_))
    }

    /// Whether its prompt may take several steps. An encoder's tokens all see each other.
    pub fn is_divisible(&self) -> bool {
        match &self.work {
            Work::Generate(_) => true,
            Work::Pool(pooler) => pooler.is_causal(),
        }
    }

    pub fn shares_pages(&self) -> bool {
        matches!(self.cache, CacheUse::Prefix | CacheUse::Refresh)
    }

    /// Gets ready to run in a new sequence.
    pub fn restart(&mut self) {
        self.sums.clear();
        if self.generates() {
            self.tokens.reserve(self.limit.0 - self.stats.generated);
        }
    }

    /// The tokens that may come from the cache: not the last, nor any other whose output is needed.
    pub fn reusable(&self) -> &[u32] {
        let is_new = self.stats.generated == 0;
        match self.scored {
            _ if self.cache == CacheUse::Off || !self.generates() => &[],
            Some(scored) if is_new => &self.tokens[..scored],
            _ if is_new && self.cache == CacheUse::Refresh => &[],
            _ => &self.tokens[..self.tokens.len() - 1],
        }
    }

    /// Notes that the cache gave the first `computed` tokens.
    pub fn found(&mut self, computed: usize) {
        let computed = computed.min(self.prompt.tokens.len());
        self.stats.cached += computed.saturating_sub(self.reached);
        self.reached = self.reached.max(computed);
    }

    /// The positions whose rows of output are still needed.
    pub fn wanted_rows(&self) -> Range<usize> {
        let len = self.tokens.len();
        match (&self.work, self.scored) {
            (Work::Pool(pooler), _) => pooler.rows(len),
            (_, Some(scored)) if self.stats.generated == 0 => scored..len,
            _ => len - 1..len,
        }
    }

    /// The most tokens that are worth drafting. A step gives one more than it accepts.
    pub fn max_drafts(&self) -> usize {
        let left = self.limit.0 - self.stats.generated;
        let tokens = match self.steering {
            _ if self.stats.generated == 0 => 1,
            Steering::Free => left,
            Steering::Within(tokens) => tokens.min(left),
            Steering::Force(_) => 1,
        };
        tokens.saturating_sub(1)
    }

    /// Takes the rows of its `entry` in a step that began at `started`, and notes there which drafts are accepted.
    pub fn sample(
        &mut self,
        entry: &mut Entry,
        mut rows: Logits,
        started: Instant,
        outputs: &mut Vec<Output>,
    ) -> Result<(), Error> {
        let (known, draft) = entry.tokens.split_at(entry.tokens.len() - entry.drafted);
        let computed = entry.start + known.len();
        self.count_prefill(computed, started);
        if let Work::Pool(pooler) = self.work {
            while let Some(mut row) = rows.next_row() {
                pooler.add(&mut self.sums, row.whole()?);
            }
            if computed == self.tokens.len() {
                self.has_ended = true;
                outputs.push(self.output(OutputKind::Pooled(pooler.finish(&self.sums, computed))));
            }
            return Ok(());
        }
        self.score_prompt(entry.start + entry.rows.start, &mut rows, outputs)?;
        // A job for no tokens still computes its prompt, to score it or to warm the cache.
        if rows.remaining() == 0 || self.limit.0 == 0 {
            self.end((rows.remaining() > 0).then_some(self.limit.1));
            outputs.push(self.output(OutputKind::Prefill));
            return Ok(());
        }
        // Each row after the first follows a drafted token, and so counts only if the sampler chose that token.
        loop {
            let token = self.decode(&mut rows, outputs)?;
            if self.has_ended || draft.get(entry.accepted) != Some(&token) {
                return Ok(());
            }
            entry.accepted += 1;
            self.stats.accepted += 1;
        }
    }

    pub fn fail(&mut self, error: Error) -> Output {
        self.has_ended = true;
        self.output(OutputKind::Failed(error))
    }

    fn count_prefill(&mut self, computed: usize, started: Instant) {
        if self.stats.generated == 0 {
            self.reached = self.reached.max(computed);
            self.stats.prompt.tokens = self.reached - self.stats.cached;
            self.stats.prompt.time = self.since.get_or_insert(started).elapsed();
        }
    }

    /// Takes the rows that predict tokens of the prompt. The first belongs to the position `first`.
    fn score_prompt(
        &mut self,
        first: usize,
        rows: &mut Logits,
        outputs: &mut Vec<Output>,
    ) -> Result<(), Error> {
        let (Some(scored), Work::Generate(decoding)) = (&mut self.scored, &self.work) else { return Ok(()) };
        let mut scores = Vec::new();
        for &token in self.prompt.tokens.iter().skip(first + 1) {
            let Some(mut row) = rows.next_row() else { break };
            scores.push(Score::new(row.whole()?, token, decoding.logprobs.unwrap_or(0)));
        }
        *scored += scores.len();
        if !scores.is_empty() {
            outputs.push(self.output(OutputKind::PromptScores(scores)));
        }
        Ok(())
    }

    /// Adds a token to the answer, from the next of `rows`.
    fn decode(&mut self, rows: &mut Logits, outputs: &mut Vec<Output>) -> Result<u32, Error> {
        let Work::Generate(decoding) = &mut self.work else { unreachable!("a pooled job has no tokens") };
        let Decoding { sampler, logprobs, .. } = &mut **decoding;
        let mut row = rows.next_row().expect("a step has a row for each token that it can give");
        let token = match self.steering {
            Steering::Force(token) => {
                self.steering = Steering::Free;
                sampler.force(token, &mut row, &self.tokens)?
            }
            _ => sampler.sample_row(&mut row, &self.tokens)?,
        };
        let score = match *logprobs {
            Some(top_len) => Some(Score::new(row.whole()?, token, top_len)),
            None => None,
        };
        let is_end_token = sampler.is_end(token);
        let validation = is_end_token.then(|| sampler.validation()).flatten();

        match self.since {
            Some(since) if self.stats.generated > 0 => self.stats.decoding.time = since.elapsed(),
            _ => self.since = Some(Instant::now()),
        }
        self.stats.decoding.tokens = self.stats.generated;
        self.stats.generated += 1;
        self.tokens.push(token);
        let (max_tokens, reason) = self.limit;
        let at_limit = (self.stats.generated == max_tokens).then_some(reason);
        self.end(if is_end_token { Some(Finish::EndToken) } else { at_limit });
        outputs.push(Output { validation, ..self.output(OutputKind::Token(token, score)) });
        Ok(token)
    }

    fn end(&mut self, finish: Option<Finish>) {
        self.stats.finish = finish;
        self.has_ended = finish.is_some();
    }

    fn output(&self, kind: OutputKind) -> Output {
        Output { job: self.id, stats: self.stats, kind, validation: None }
    }
}
