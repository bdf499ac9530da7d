//! Which tokens a step computes: one for each answer under way, what time allows of the prompts, and then drafts.

use super::job::CacheUse;
use super::{Running, Scheduler};
use crate::cache::last_boundary;

/// What a step can still take.
struct StepBudget {
    /// Those that there is time for.
    tokens: usize,
    /// Those that the graph has room for.
    room: usize,
    rows: usize,
}

impl Scheduler {
    /// Fills the entries of the next step, and puts the numbers of their jobs in `batch`.
    pub(super) fn fill(&mut self, batch: &mut Vec<usize>) {
        batch.extend((0..self.running.len()).filter(|&job| self.is_decoding(job) || !self.awaits_older(job)));
        batch.retain(|&job| self.running[job].task.to_recall.is_none());
        self.ration(batch);
        let mut prefills: Vec<_> = batch.extract_if(.., |job| !self.is_decoding(*job)).collect();
        // The oldest and the shortest take turns to go first, so neither kind starves the other.
        if self.steps.is_multiple_of(2) {
            prefills.sort_by_key(|&job| self.pending(job));
        }
        let (tokens, room) = (self.step_tokens(batch.len()), self.engine.chunk());
        let mut budget = StepBudget { tokens, room, rows: self.engine.outputs() };
        let first_prefill = prefills.iter().copied().find(|&job| !self.awaits_media(job));
        batch.extend(prefills);
        batch.retain(|&job| self.fill_entry(job, &mut budget, Some(job) == first_prefill));
        self.add_drafts(batch, budget.rows);
    }

    fn step_tokens(&self, decoding: usize) -> usize {
        // A session's user waits for nobody else, and long steps are the fastest.
        let is_one_session = matches!(&self.running[..], [only] if only.task.cache == CacheUse::Session);
        let prefill = if is_one_session { usize::MAX } else { self.pace.prompt_tokens(decoding > 0) };
        self.engine.chunk().min(prefill.saturating_add(decoding))
    }

    /// Gives a job as many tokens as the budget allows, and returns whether that is any. The first prefill of a step may
    /// take longer, over tokens that cannot be parted.
    fn fill_entry(&mut self, job: usize, budget: &mut StepBudget, is_first: bool) -> bool {
        let start = self.computed(job);
        let Running { task, entry, .. } = &mut self.running[job];
        let wanted = task.wanted_rows();
        let first_row = wanted.start.max(start);
        let mut end = task.tokens.len().min(start + budget.tokens);
        if wanted.end > first_row + budget.rows {
            end = end.min(first_row + budget.rows);
        }
        if !task.is_divisible() && end < task.tokens.len() {
            // An encoder's step has room for its longest prompt, however long that takes.
            end = if is_first { task.tokens.len() } else { start };
        }
        end = end.min(task.prompt.first_pending(start).unwrap_or(end));
        end = match task.prompt.step_end(end) {
            stop if stop > start => stop,
            _ if is_first && end > start && task.prompt.visible_end(start) <= start + budget.room => {
                task.prompt.visible_end(start)
            }
            _ => start,
        };
        entry.start = start;
        entry.tokens.clear();
        entry.tokens.extend(&task.tokens[start..end]);
        entry.rows = wanted.start.clamp(start, end) - start..wanted.end.clamp(start, end) - start;
        (entry.drafted, entry.accepted, entry.is_put_off) = (0, 0, false);
        budget.tokens = budget.tokens.saturating_sub(end - start);
        budget.room = budget.room.saturating_sub(end - start);
        budget.rows -= entry.rows.len();
        end > start
    }

    /// Leaves out the jobs that are slow to sample, but for those whose turn it is.
    fn ration(&mut self, batch: &mut Vec<usize>) {
        let task = |job: usize| &self.running[job].task;
        let is_slow = |job: &mut usize| task(*job).sampling_time.is_some_and(super::fairness::is_slow);
        let mut slow: Vec<_> = batch.extract_if(.., is_slow).collect();
        if batch.is_empty() {
            self.credit.forgive();
        }
        slow.sort_by_key(|&job| task(job).last_step);
        slow.retain(|&job| self.credit.spend(task(job).sampling_time.unwrap_or_default()));
        batch.extend(slow);
    }

    /// Whether an older job has yet to compute pages that this one needs, as with several choices for one prompt.
    /// Any such job is asked for a checkpoint where the two part.
    fn awaits_older(&mut self, job: usize) -> bool {
        let Running { slot, task, .. } = &self.running[job];
        if !task.shares_pages() {
            return false;
        }
        let reusable = last_boundary(task.reusable().len());
        let mut awaits = false;
        for older in (0..job).filter(|&older| self.running[older].task.shares_pages()) {
            let theirs = self.running[older].slot.sequence;
            let common = self.engine.common_prefix(slot.sequence, theirs).min(reusable);
            if common > self.computed(job).max(self.computed(older)) {
                self.engine.checkpoint_at(theirs, common);
                awaits = true;
            }
        }
        awaits
    }

    /// Whether a job's next row is an embedding that is still being made.
    pub(super) fn awaits_media(&self, job: usize) -> bool {
        let next = self.computed(job);
        self.running[job].task.prompt.first_pending(next) == Some(next)
    }

    /// Whether one more token gives a job its next.
    pub(super) fn is_decoding(&self, job: usize) -> bool {
        self.pending(job) == 1 && self.running[job].task.generates()
    }

    fn pending(&self, job: usize) -> usize {
        self.running[job].task.tokens.len() - self.computed(job)
    }

    fn computed(&self, job: usize) -> usize {
        self.engine.tokens(self.running[job].slot.sequence).len()
    }
}
