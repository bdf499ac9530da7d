//! Continuous batching: each step has a token of every answer under way, and a part of the prompts.

mod admission;
mod batching;
mod drafts;
mod fairness;
mod job;
mod pace;
mod queue;
mod task;

use std::time::Instant;
use std::{mem, slice};

use kvern_plan::Diagnostics;

use crate::speculative::Drafter;
use crate::{BatchEntry, Engine, Error, PageCounts, Prompt, Rows, SequenceId, Speculation, Stats};
use fairness::{Credit, SamplingTime};
pub use job::{CacheUse, Decoding, Job, JobId, Output, OutputKind, Steering, Work};
use pace::Pace;
use queue::Queue;
use task::{Entry, Task};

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

/// Runs many jobs on one [`Engine`]. On the CPU, a job's result does not depend on the others.
pub struct Scheduler {
    engine: Engine,
    speculation: Speculation,
    /// The oldest first.
    running: Vec<Running>,
    waiting: Queue,
    /// What the latest [`CacheUse::Session`] job has left, and its prompt.
    session: Option<(Slot, Prompt)>,
    /// The places in `running` of a step's jobs. It is kept so that a step allocates nothing.
    batch: Vec<usize>,
    /// The same for those that a head drafts for.
    drafting: Vec<usize>,
    outputs: Vec<Output>,
    pace: Pace,
    credit: Credit,
    is_stalled: bool,
    steps: u64,
    preemptions: u64,
}

/// A sequence of the engine, and what is known of its drafts.
struct Slot {
    sequence: SequenceId,
    drafter: Drafter,
}

struct Running {
    slot: Slot,
    task: Task,
    entry: Entry,
}

impl Scheduler {
    /// Takes an engine that has no open sequence. Drafts stay within its [`Options::drafts`](crate::Options::drafts).
    pub fn new(engine: Engine, speculation: Speculation) -> Self {
        Self {
            engine,
            speculation,
            running: Vec::new(),
            waiting: Queue::default(),
            session: None,
            batch: Vec::new(),
            drafting: Vec::new(),
            outputs: Vec::new(),
            pace: Pace::default(),
            credit: Credit::default(),
            is_stalled: false,
            steps: 0,
            preemptions: 0,
        }
    }

    /// Queues a job. One whose prompt is empty, too long or not in the vocabulary fails in the next step.
    pub fn submit(&mut self, id: JobId, job: Job) {
        match self.engine.check_prompt(&job.prompt) {
            Ok(()) => self.waiting.push_back(Task::new(id, job, self.engine.context())),
            Err(error) => {
                self.outputs.push(Output {
                    job: id,
                    stats: Stats::default(),
                    kind: OutputKind::Failed(error),
                    validation: None,
                });
            }
        }
    }

    /// Ends a job at once, with no further output. What it has computed stays cached.
    pub fn cancel(&mut self, id: JobId) {
        self.remove(id.request, Some(id.index));
    }

    /// Cancels every job of a request.
    pub fn cancel_request(&mut self, request: u64) {
        self.remove(request, None);
    }

    /// Steers a job's next tokens, unless it has ended.
    pub fn steer(&mut self, id: JobId, steering: Steering) {
        let running = self.running.iter_mut().map(|running| &mut running.task).find(|task| task.id == id);
        if let Some(task) = running.or_else(|| self.waiting.get_mut(id)) {
            task.steering = steering;
        }
    }

    /// Runs the model once, and appends what came of it to `outputs`.
    pub fn step(&mut self, outputs: &mut Vec<Output>) {
        let batch = self.schedule();
        if !batch.is_empty() && self.run(&batch).is_err() {
            self.run_each_alone(&batch);
        }
        let is_recalling = self.running.iter().any(|job| job.task.to_recall.is_some());
        self.is_stalled =
            batch.is_empty() && !is_recalling && (0..self.running.len()).any(|job| self.awaits_media(job));
        self.batch = batch;
        self.retire();
        outputs.append(&mut self.outputs);
    }

    /// Whether every job has ended, and all outputs have been given.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.outputs.is_empty()
    }

    /// Whether the latest step had nothing to compute, and so will the next until some [`Embeddings`](crate::Embeddings)
    /// are ready or the jobs change.
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// The counts of jobs and pages.
    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            pages: self.engine.pages(),
            state_bytes: self.engine.state_bytes(),
            preemptions: self.preemptions,
        }
    }

    /// What later steps check and record.
    pub fn diagnostics(&mut self) -> &mut Diagnostics {
        self.engine.diagnostics()
    }

    fn schedule(&mut self) -> Vec<usize> {
        self.steps += 1;
        self.admit();
        let mut batch = mem::take(&mut self.batch);
        batch.clear();
        self.fill(&mut batch);
        batch
    }

    fn run(&mut self, batch: &[usize]) -> Result<(), Error> {
        let started = Instant::now();
        self.forward(batch, started)?;
        self.sample(batch, started);
        self.commit(batch);
        Ok(())
    }

    /// A failed step leaves the engine as it was, so each job can try alone, and only the one at fault fails.
    fn run_each_alone(&mut self, batch: &[usize]) {
        for job in batch {
            // The fault may lie with a drafted token that would never have been chosen.
            let entry = &mut self.running[*job].entry;
            entry.tokens.truncate(entry.tokens.len() - entry.drafted);
            entry.drafted = 0;
            if let Err(error) = self.run(slice::from_ref(job)) {
                self.outputs.push(self.running[*job].task.fail(error));
            }
        }
    }

    fn forward(&mut self, batch: &[usize], started: Instant) -> Result<(), Error> {
        let jobs = batch.iter().map(|&job| &self.running[job]);
        self.engine.forward(jobs.clone().map(|Running { slot, entry, .. }| BatchEntry {
            sequence: slot.sequence,
            tokens: &entry.tokens,
            logits: if entry.drafted > 0 {
                Rows::Drafted(entry.drafted)
            } else {
                Rows::Range(entry.rows.clone())
            },
        }))?;
        let time = started.elapsed();
        self.credit.earn(time);
        self.pace.record(jobs.map(|job| job.entry.tokens.len()).sum(), time);
        Ok(())
    }

    fn sample(&mut self, batch: &[usize], started: Instant) {
        let mut spent = SamplingTime::default();
        for &job in batch {
            let Running { slot, task, entry } = &mut self.running[job];
            if let Some(latest) = &mut task.sampling_time
                && spent.is_over()
                && !entry.rows.is_empty()
            {
                // Its tokens are computed again in a later step. The choices of one request are slow alike.
                *latest = spent.slowest_of(task.id.request).unwrap_or(*latest);
                entry.is_put_off = true;
                continue;
            }
            let before = Instant::now();
            if let Err(error) =
                task.sample(entry, self.engine.logits(slot.sequence), started, &mut self.outputs)
            {
                self.outputs.push(task.fail(error));
            }
            if let Some(latest) = &mut task.sampling_time {
                *latest = before.elapsed();
                spent.add(task.id.request, *latest);
            }
            task.last_step = self.steps;
        }
    }

    fn commit(&mut self, batch: &[usize]) {
        for &job in batch {
            let Running { slot, task, entry } = &self.running[job];
            if entry.is_put_off {
                self.engine.truncate(slot.sequence, entry.start);
                continue;
            }
            self.engine.commit(slot.sequence, entry.accepted);
            if task.shares_pages() {
                self.engine.share(slot.sequence);
            }
        }
    }

    fn remove(&mut self, request: u64, index: Option<usize>) {
        let is_meant = |id: JobId| id.request == request && index.is_none_or(|index| id.index == index);
        for running in &mut self.running {
            running.task.has_ended |= is_meant(running.task.id);
        }
        self.retire();
        self.waiting.remove(request, index);
    }
}
