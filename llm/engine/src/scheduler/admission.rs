//! Which jobs hold a sequence.
//!
//! Jobs start in the order that they came. When pages run short, the youngest gives up its own and goes back to the
//! front of the queue, so the oldest always makes progress. A request that has no sequence goes ahead of one that has
//! several, and takes one of those if none is free.

use std::time::{Duration, Instant};

use super::job::CacheUse;
use super::task::{Entry, Task};
use super::{Running, Scheduler, Slot};
use crate::speculative::Drafter;
use crate::{PAGE_LEN, PageCounts, Prompt};

/// How long the disk cache may be read between two steps.
const RECALL_TIME: Duration = Duration::from_millis(100);

impl Scheduler {
    /// Pre-empts the jobs that no longer fit, and starts those that do.
    pub(super) fn admit(&mut self) {
        for running in self.running.iter_mut().filter(|running| running.task.shares_pages()) {
            // Other jobs may have computed pages for this one's tokens.
            let computed = self.engine.adopt(running.slot.sequence, running.task.reusable());
            running.task.found(computed);
        }
        while !self.make_room(0) {
            // The pool holds one context in full, so the oldest stays.
            let youngest = self.stop(self.running.len() - 1);
            self.waiting.insert(0, youngest);
            self.preemptions += 1;
        }
        while !self.waiting.is_empty() && self.admit_next() {}
        self.recall();
    }

    /// Gives the jobs that have just started what the disk cache has of their tokens.
    fn recall(&mut self) {
        let mut deadline = None;
        for Running { slot, task, .. } in &mut self.running {
            let Some(len) = task.to_recall else { continue };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + RECALL_TIME);
            task.to_recall = self.engine.recall(slot.sequence, &task.tokens[..len], deadline);
            if task.to_recall.is_none() {
                task.found(self.engine.adopt(slot.sequence, task.reusable()));
            }
        }
    }

    /// Frees the sequences of the jobs that have ended.
    pub(super) fn retire(&mut self) {
        while let Some(job) = self.running.iter().position(|running| running.task.has_ended) {
            let Running { slot, task, .. } = self.running.remove(job);
            if task.cache == CacheUse::Session {
                self.close_session();
                self.session = Some((slot, task.prompt));
            } else {
                self.close(slot);
            }
        }
    }

    /// Whether the pool can hold every token that the running jobs have, and `spare` pages more.
    pub(super) fn has_room(&self, spare: usize) -> bool {
        let needs = |job: &Running| self.engine.pages_to_hold(job.slot.sequence, job.task.tokens.len());
        let PageCounts { cached, free, .. } = self.engine.pages();
        self.running.iter().map(needs).sum::<usize>() + spare <= cached + free
    }

    /// The same, but gives up the session's pages if that helps.
    fn make_room(&mut self, spare: usize) -> bool {
        self.has_room(spare) || self.close_session() && self.has_room(spare)
    }

    /// Starts the job whose turn it is, and returns whether it could.
    fn admit_next(&mut self) -> bool {
        let sequences_of = |request| self.running.iter().filter(|job| job.task.id.request == request).count();
        let newcomer = self.waiting.requests().position(|request| sequences_of(request) == 0);
        let place = newcomer.unwrap_or(0);
        let mut victim = None;
        if self.running.len() == self.engine.sequences().min(self.engine.outputs()) {
            let has_several = |job: &Running| sequences_of(job.task.id.request) > 1;
            victim = newcomer.and_then(|_| self.running.iter().rposition(has_several));
            if victim.is_none() {
                return false;
            }
        }
        if !self.may_fit(self.waiting.first(place)) {
            return false;
        }
        let displaced = victim.map(|job| self.stop(job));
        let task = self.waiting.take(place);
        let started = self.start(task);
        if !started {
            let refused = self.stop(self.running.len() - 1);
            self.waiting.insert(place, refused);
        }
        if let Some(task) = displaced {
            self.waiting.insert(0, task);
        }
        started
    }

    /// False if a job is sure not to fit. One that the cache can serve is known to fit only once it has a sequence.
    fn may_fit(&self, task: &Task) -> bool {
        task.generates() || self.has_room(task.tokens.len().div_ceil(PAGE_LEN))
    }

    /// Adds a job to those that run, and returns whether the pool has room for it.
    fn start(&mut self, mut task: Task) -> bool {
        task.restart();
        let slot = self.resume_session(&task).unwrap_or_else(|| self.open(&task));
        let sequence = slot.sequence;
        if task.shares_pages() {
            self.engine.adopt(sequence, task.reusable());
        }
        // With a page left for each of the others to grow into, the newcomer is not pre-empted at once.
        let growing = self.running.iter().filter(|job| job.task.generates()).count();
        self.running.push(Running { slot, task, entry: Entry::default() });
        if !self.make_room(growing) {
            return false;
        }
        let task = &mut self.running.last_mut().expect("it was just added").task;
        task.found(self.engine.tokens(sequence).len());
        task.to_recall = task.shares_pages().then(|| task.reusable().len());
        if task.cache != CacheUse::Off {
            self.engine.checkpoint_at(sequence, task.checkpoint_len);
        }
        true
    }

    fn stop(&mut self, job: usize) -> Task {
        let Running { slot, task, .. } = self.running.remove(job);
        self.close(slot);
        task
    }

    /// The session's sequence, cut back to what `task` can use of it.
    fn resume_session(&mut self, task: &Task) -> Option<Slot> {
        let is_session = task.cache == CacheUse::Session;
        let (slot, _) = self.session.take_if(|(_, prompt)| is_session && may_follow(prompt, &task.prompt))?;
        self.engine.change_prompt(slot.sequence, &task.prompt, task.reusable().len());
        Some(slot)
    }

    /// Returns whether there was one.
    fn close_session(&mut self) -> bool {
        self.session.take().map(|(slot, _)| self.close(slot)).is_some()
    }

    fn open(&mut self, task: &Task) -> Slot {
        if self.running.len() + 1 == self.engine.sequences() {
            self.close_session();
        }
        let sequence = self.engine.open_for(&task.prompt).expect("a sequence is free");
        Slot { sequence, drafter: Drafter::new(task.prompt.salt) }
    }

    fn close(&mut self, slot: Slot) {
        self.engine.close(slot.sequence);
        self.speculation.close(&slot.drafter);
    }
}

/// Whether two prompts differ in nothing but tokens and media.
fn may_follow(first: &Prompt, second: &Prompt) -> bool {
    let settings = |prompt: &Prompt| (prompt.second_segment, prompt.salt);
    settings(first) == settings(second) && first.adapter_scales == second.adapter_scales
}
