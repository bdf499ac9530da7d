//! Which drafted tokens join a step.

use std::mem;

use kvern_models::FrequentTokens;

use super::{Running, Scheduler};
use crate::speculative::{DraftBudget, HeadStep};
use crate::{DraftEntry, PAGE_LEN};

impl Scheduler {
    /// Divides what room the step has left among the drafts of the answers under way.
    pub(super) fn add_drafts(&mut self, batch: &[usize], rows: usize) {
        let beside: usize = batch.iter().map(|&job| self.running[job].entry.tokens.len()).sum();
        let mut left = self.engine.max_drafts().min(self.engine.chunk() - beside).min(rows);
        // No job loses its pages to a guess. A lone one has the whole pool, which holds its context.
        if left == 0 || self.running.len() > 1 && !self.has_room(batch.len() + left / PAGE_LEN) {
            return;
        }
        let mut for_head = mem::take(&mut self.drafting);
        for_head.clear();
        for (served, &job) in batch.iter().enumerate() {
            let share = if self.is_decoding(job) { left.div_ceil(batch.len() - served) } else { 0 };
            let Running { slot, task, entry } = &mut self.running[job];
            let budget = DraftBudget { tokens: share.min(task.max_drafts()), beside };
            if budget.tokens == 0 {
                continue;
            }
            let known = task.tokens.len();
            self.speculation.draft(&mut slot.drafter, &mut task.tokens, budget, self.engine.has_head());
            // A draft model may have more tokens than this one.
            let is_known = |token: &u32| (*token as usize) < self.engine.vocabulary();
            entry.tokens.extend(task.tokens.drain(known..).take_while(is_known));
            left -= entry.count_drafted(task);
            if entry.drafted == 0 && slot.drafter.is_head_due(&task.tokens) {
                for_head.push(job);
            }
        }
        self.draft_with_head(&mut for_head, DraftBudget { tokens: left, beside });
        self.drafting = for_head;
    }

    /// Each step of the head adds a token to the drafts of all these jobs, until none is worth going on with.
    fn draft_with_head(&mut self, jobs: &mut Vec<usize>, mut budget: DraftBudget) {
        let frequent = FrequentTokens::of(self.engine.vocabulary());
        while let Some(costs) = self.engine.draft_costs() {
            jobs.truncate(budget.tokens);
            if jobs.is_empty() {
                return;
            }
            let running = jobs.iter().map(|&job| &self.running[job]);
            let texts = running.clone().map(|job| &job.task.tokens[..]);
            let step = HeadStep::new(texts, &frequent, costs, budget);
            let entries =
                running.map(|job| DraftEntry { sequence: job.slot.sequence, tokens: &job.entry.tokens });
            if self.engine.draft(entries, step.vocabulary).is_err() {
                return;
            }
            jobs.retain(|&job| {
                let Running { slot, task, entry } = &mut self.running[job];
                let Some(guess) = self.engine.draft_guess(slot.sequence) else { return false };
                let goes_on = step.offer(&mut slot.drafter, guess, &mut entry.tokens, task.max_drafts());
                budget.tokens -= entry.count_drafted(task);
                goes_on
            });
        }
    }
}
