//! Runs many jobs on one engine: each step has a token of every answer under way, and a part of the prompts.
//!
//! Jobs start in the order that they came. When pages run short, the youngest gives up its own and goes back to the
//! front of the queue, so the oldest always makes progress. A request that has no sequence goes ahead of one that has
//! several, and takes one of those if none is free.

mod fairness;
mod job;
mod pace;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::drafts::Room;
use crate::{BatchEntry, Engine, Error, PageCounts, Rows, SequenceId};
use crate::{PAGE_LEN, Prompt, Salt};
use fairness::{Credit, Member};
use job::Task;
pub use job::{Event, Job, Listener};
pub(crate) use pace::Pace;

/// What a [`Scheduler`] holds, and what it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Jobs that hold a sequence.
    pub running: usize,
    /// Jobs that wait for a sequence, or for pages.
    pub waiting: usize,
    /// The pages of the cache.
    pub pages: PageCounts,
    /// The memory in use for windows, recurrent state and their checkpoints.
    pub state_bytes: usize,
    /// How often a job has lost its pages to older ones.
    pub preemptions: u64,
}

/// Continuous batching over an [`Engine`]. On the CPU, a job's answer does not depend on the others.
pub struct Scheduler<'m, L> {
    engine: Engine,
    /// The oldest first.
    running: Vec<(SequenceId, Task<'m, Member<L>>)>,
    waiting: VecDeque<Task<'m, Member<L>>>,
    pace: Pace,
    credit: Credit,
    requests: u64,
    steps: u64,
    preemptions: u64,
}

/// The next tokens of one running job.
struct Share {
    job: usize,
    tokens: Vec<u32>,
    /// Those of them that need logits.
    logits: Range<usize>,
    /// How many at the end are drafted. Those need logits too.
    drafted: usize,
}

impl<'m, L: Listener> Scheduler<'m, L> {
    /// Takes an engine that has no open sequence.
    pub fn new(engine: Engine) -> Self {
        let (running, waiting, pace, credit, requests, steps, preemptions) = Default::default();
        Self { engine, running, waiting, pace, credit, requests, steps, preemptions }
    }

    /// Queues a job. One whose prompt is empty, too long or not in the vocabulary fails at once.
    pub fn submit(&mut self, job: Job<'m>, listener: L) {
        self.submit_request([(job, listener)], Salt::default());
    }

    /// Queues the jobs of one request. They reuse only what jobs of the same `scope` have computed.
    pub fn submit_request(&mut self, jobs: impl IntoIterator<Item = (Job<'m>, L)>, scope: Salt) {
        self.requests += 1;
        for (job, listener) in jobs {
            let sampling = job.sampler.may_be_slow().then_some(Duration::ZERO);
            let mut member = Member { listener, request: self.requests, scope, sampling, step: 0 };
            match self.engine.check_whole(&job.prompt) {
                Ok(()) => self.waiting.push_back(Task::new(job, member, self.engine.context())),
                Err(error) => member.hear(Event::Failed(error)),
            }
        }
    }

    /// The engine that runs the jobs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Whether every job has ended.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// The counts of jobs and pages.
    pub fn load(&self) -> Load {
        let (running, waiting) = (self.running.len(), self.waiting.len());
        let (pages, state_bytes) = (self.engine.pages(), self.engine.state_bytes());
        Load { running, waiting, pages, state_bytes, preemptions: self.preemptions }
    }

    /// Runs the model once, and tells each job's listener what came of it.
    pub fn step(&mut self) {
        self.waiting.retain(|task| !task.listener.has_left());
        self.retire();
        (0..self.running.len()).for_each(|job| self.catch_up(job));
        self.preempt();
        self.admit();
        let mut shares = self.divide_step();
        self.add_drafts(&mut shares);
        if !shares.is_empty() && self.compute(&shares).is_err() {
            // The engine is as it was, so each can try alone, and only the one at fault fails.
            for share in shares.chunks_mut(1) {
                share[0].tokens.truncate(share[0].tokens.len() - std::mem::take(&mut share[0].drafted));
                if let Err(error) = self.compute(share) {
                    self.running[share[0].job].1.fail(error);
                }
            }
        }
        self.retire();
    }

    fn retire(&mut self) {
        for (sequence, _) in
            self.running.extract_if(.., |(_, task)| task.has_ended || task.listener.has_left())
        {
            self.engine.close(sequence);
        }
    }

    /// Takes any pages that other jobs have computed for this one's tokens.
    fn catch_up(&mut self, job: usize) {
        let (sequence, task) = &mut self.running[job];
        task.found(self.engine.adopt(*sequence, task.reusable()));
    }

    /// Whether the pool can hold every token that the running jobs have, and `spare` pages more.
    fn has_room(&self, spare: usize) -> bool {
        let needs = |(sequence, task): &(_, Task<_>)| {
            self.engine.pages_to_hold(*sequence, task.transcript.tokens.len())
        };
        let PageCounts { cached, free, .. } = self.engine.pages();
        self.running.iter().map(needs).sum::<usize>() + spare <= cached + free
    }

    fn preempt(&mut self) {
        while !self.has_room(0) {
            // The pool holds one context in full, so the oldest stays.
            let youngest = self.stop(self.running.len() - 1);
            self.waiting.push_front(youngest);
            self.preemptions += 1;
        }
    }

    fn admit(&mut self) {
        let capacity = self.engine.sequences().min(self.engine.outputs());
        while !self.waiting.is_empty() {
            let mut counts = HashMap::new();
            self.running.iter().for_each(|(_, task)| *counts.entry(task.listener.request).or_insert(0) += 1);
            let count = |task: &Task<Member<L>>| counts.get(&task.listener.request).copied().unwrap_or(0);
            let newcomer = self.waiting.iter().position(|task| count(task) == 0);
            let spare = newcomer.and_then(|_| self.running.iter().rposition(|(_, task)| count(task) > 1));
            if self.running.len() == capacity && spare.is_none() {
                return;
            }
            let place = newcomer.unwrap_or(0);
            let task = self.waiting.remove(place).expect("the place is in the queue");
            let displaced = spare.filter(|_| self.running.len() == capacity).map(|job| self.stop(job));
            let refused = self.start(task);
            let is_refused = refused.is_some();
            refused.into_iter().for_each(|task| self.waiting.insert(place, task));
            displaced.into_iter().for_each(|task| self.waiting.push_front(task));
            if is_refused {
                return;
            }
        }
    }

    /// Gives a job a sequence, or returns it if the pool has no room for it.
    fn start(&mut self, task: Task<'m, Member<L>>) -> Option<Task<'m, Member<L>>> {
        let prompt = Prompt { salt: task.listener.scope, ..task.transcript.tokens.clone().into() };
        let sequence = self.engine.open_for(&prompt).expect("a sequence is free");
        let found = self.engine.adopt(sequence, task.reusable());
        self.running.push((sequence, task));
        let others = self.running.len() - 1;
        // With a page left for each of the others to grow into, the newcomer is not pre-empted at once.
        if !self.has_room(others) {
            return Some(self.stop(others));
        }
        let (_, task) = &mut self.running[others];
        task.found(found);
        self.engine.checkpoint_at(sequence, task.checkpoint_len);
        None
    }

    fn stop(&mut self, job: usize) -> Task<'m, Member<L>> {
        let (sequence, task) = self.running.remove(job);
        self.engine.close(sequence);
        task
    }

    /// A token for each answer under way, and then what time allows of the prompts.
    fn divide_step(&mut self) -> Vec<Share> {
        self.steps += 1;
        let (streams, mut prompts): (Vec<_>, Vec<_>) =
            (0..self.running.len()).partition(|&job| self.pending(job) == 1);
        prompts.retain(|&job| !self.awaits_older(job));
        let streams = self.ration(streams, !prompts.is_empty());
        // The oldest and the shortest take turns to go first, so neither kind starves the other.
        if self.steps.is_multiple_of(2) {
            prompts.sort_by_key(|&job| self.pending(job));
        }
        let mut tokens = self
            .engine
            .chunk()
            .min(self.pace.prompt_tokens(!streams.is_empty()).saturating_add(streams.len()));
        let mut outputs = self.engine.outputs();
        let shares = streams.into_iter().chain(prompts).filter_map(|job| {
            let (task, held) = (&self.running[job].1, self.held(job));
            let (len, logits) = task.next_feed(held, tokens, outputs);
            (tokens, outputs) = (tokens - len, outputs - logits.len());
            (len > 0).then(|| Share {
                job,
                tokens: task.transcript.tokens[held..][..len].into(),
                logits,
                drafted: 0,
            })
        });
        shares.collect()
    }

    /// Leaves out the answers that are slow to sample, but for those whose turn it is.
    fn ration(&mut self, streams: Vec<usize>, has_prompts: bool) -> Vec<usize> {
        let member = |job: usize| &self.running[job].1.listener;
        let (mut slow, mut chosen): (Vec<_>, Vec<_>) =
            streams.into_iter().partition(|&job| member(job).is_slow());
        if chosen.is_empty() && !has_prompts {
            self.credit.forgive();
        }
        slow.sort_by_key(|&job| member(job).step);
        chosen.extend(
            slow.into_iter().filter(|&job| self.credit.spend(member(job).sampling.unwrap_or_default())),
        );
        chosen
    }

    /// Divides what room the step has left among the drafts of the answers under way.
    fn add_drafts(&mut self, shares: &mut [Share]) {
        let (beside, outputs) = shares.iter().fold((0, 0), |(tokens, outputs), share| {
            (tokens + share.tokens.len(), outputs + share.logits.len())
        });
        let mut left =
            self.engine.drafts().min(self.engine.chunk() - beside).min(self.engine.outputs() - outputs);
        // No job loses its pages to a guess.
        if left == 0 || !self.has_room(shares.len() + left / PAGE_LEN) {
            return;
        }
        for (others, share) in shares.iter_mut().rev().enumerate().rev() {
            let is_stream = self.pending(share.job) == 1;
            let (sequence, Task { transcript, .. }) = &mut self.running[share.job];
            let tokens =
                if is_stream { left.div_ceil(others + 1).min(transcript.room_to_draft()) } else { 0 };
            share.drafted = self.engine.draft(*sequence, &mut transcript.tokens, Room { tokens, beside });
            share.tokens.extend(transcript.tokens.drain(transcript.tokens.len() - share.drafted..));
            transcript.stats.drafted += share.drafted;
            left -= share.drafted;
        }
    }

    /// Whether an older job has yet to compute pages that this one needs, as with several choices for one prompt.
    /// Any such job is asked for a checkpoint where the two part.
    fn awaits_older(&mut self, job: usize) -> bool {
        let (ours, task) = &self.running[job];
        let (reusable, mut awaits) = (task.reusable().len() / PAGE_LEN * PAGE_LEN, false);
        for (older, (sequence, _)) in self.running[..job].iter().enumerate() {
            let common = self.engine.common_prefix(*ours, *sequence).min(reusable);
            if common > self.held(job).max(self.held(older)) {
                self.engine.checkpoint_at(*sequence, common);
                awaits = true;
            }
        }
        awaits
    }

    fn compute(&mut self, shares: &[Share]) -> Result<(), Error> {
        let starts: Vec<_> = shares.iter().map(|share| self.held(share.job)).collect();
        let feeds = shares.iter().map(|Share { job, tokens, logits, drafted }| {
            let logits = if *drafted > 0 { Rows::Drafted(*drafted) } else { Rows::Range(logits.clone()) };
            BatchEntry { sequence: self.running[*job].0, tokens, logits }
        });
        let started = Instant::now();
        self.engine.forward(feeds)?;
        let time = started.elapsed();
        for number in 0..shares.len() {
            let Share { job, tokens, drafted, .. } = &shares[number];
            let (firm, draft) = tokens.split_at(tokens.len() - drafted);
            let sequence = self.running[*job].0;
            let (task, before) = (&mut self.running[*job].1, Instant::now());
            let accepted =
                task.absorb(starts[number] + firm.len(), draft, self.engine.logits(sequence), started);
            task.listener.sampling = task.listener.sampling.map(|_| before.elapsed());
            task.listener.step = self.steps;
            self.engine.commit(sequence, accepted);
        }
        self.credit.earn(time);
        self.pace.record(shares.iter().map(|share| share.tokens.len()).sum(), time);
        shares.iter().for_each(|share| self.engine.share(self.running[share.job].0));
        Ok(())
    }

    fn pending(&self, job: usize) -> usize {
        self.running[job].1.transcript.tokens.len() - self.held(job)
    }

    fn held(&self, job: usize) -> usize {
        self.engine.tokens(self.running[job].0).len()
    }
}
