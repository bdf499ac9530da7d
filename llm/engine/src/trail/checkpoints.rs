//! Trails from earlier page boundaries, for prompts that begin the same and then differ.

use std::collections::VecDeque;

use super::sizes::MAX_CHECKPOINTS;
use super::{Trail, TrailPool};

/// It is found by all of its tokens, so nothing that later happens to a sequence or a page can make it wrong.
struct Checkpoint {
    tokens: Box<[u32]>,
    trail: Trail,
}

/// The stalest is first, and goes when they outgrow their budget.
#[derive(Default)]
pub(crate) struct Checkpoints(VecDeque<Checkpoint>);

impl Checkpoints {
    /// Keeps what `trail` was after `tokens`, which end at a boundary that it reaches.
    pub fn keep(&mut self, pool: &mut TrailPool, tokens: &[u32], trail: &Trail) {
        if self.refresh(tokens, tokens.len()).is_some() {
            return;
        }
        let mut copy = Trail::default();
        pool.copy(trail, tokens.len(), &mut copy);
        self.0.push_back(Checkpoint { tokens: tokens.into(), trail: copy });
        while self.0.len() > MAX_CHECKPOINTS || self.bytes(pool) > pool.sizes.budget {
            pool.settle(&mut self.0.pop_front().expect("one is over the budget").trail, 0);
        }
    }

    /// Sets `trail` to the longest checkpoint of at least `least` tokens that `tokens` begins with, if there is
    /// one, and returns its length.
    pub fn restore(
        &mut self,
        pool: &mut TrailPool,
        tokens: &[u32],
        least: usize,
        trail: &mut Trail,
    ) -> Option<usize> {
        let len = self.refresh(tokens, least)?;
        pool.copy(&self.0.back()?.trail, len, trail);
        Some(len)
    }

    /// Makes that checkpoint the last to go, and returns its length.
    pub fn refresh(&mut self, tokens: &[u32], least: usize) -> Option<usize> {
        let lens = self.0.iter().enumerate().filter_map(|(index, Checkpoint { tokens: own, .. })| {
            (own.len() >= least && tokens.starts_with(own)).then_some((own.len(), index))
        });
        let (len, index) = lens.max()?;
        let checkpoint = self.0.remove(index)?;
        self.0.push_back(checkpoint);
        Some(len)
    }

    /// A page that several share counts for each.
    fn bytes(&self, pool: &TrailPool) -> usize {
        self.0.iter().map(|kept| pool.sizes.bytes(kept.trail.pages.len(), kept.trail.states.len())).sum()
    }
}
