//! Trails from earlier page boundaries, for prompts that begin the same and then differ.

use std::collections::VecDeque;

use super::sizes::MAX_CHECKPOINTS;
use super::{Trail, TrailPool};
use crate::pages::Scope;

/// It is found by all of its tokens, so nothing that later happens to a sequence or a page can make it wrong.
struct Checkpoint {
    tokens: Box<[u32]>,
    scope: Scope,
    trail: Trail,
    /// Its tokens, which losing it would cost, on top of the floor when it was last used.
    worth: u64,
}

/// When they outgrow their budget, the cheapest to recompute goes first, by Young's GreedyDual.
#[derive(Default)]
pub(crate) struct Checkpoints {
    /// In the order of their last use.
    kept: VecDeque<Checkpoint>,
    /// The worth of the last that went. As it rises, a long checkpoint that nobody uses loses its lead.
    floor: u64,
}

impl Checkpoints {
    /// Keeps what `trail` was after `tokens`, which end at a boundary that it reaches.
    pub fn keep(&mut self, pool: &mut TrailPool, scope: Scope, tokens: &[u32], trail: &Trail) {
        if self.refresh(scope, tokens, tokens.len()).is_some() {
            return;
        }
        let mut copy = Trail::default();
        pool.copy(trail, tokens.len(), &mut copy);
        self.kept.push_back(Checkpoint {
            tokens: tokens.into(),
            scope,
            trail: copy,
            worth: self.floor + tokens.len() as u64,
        });
        while self.kept.len() > MAX_CHECKPOINTS || self.bytes(pool) > pool.sizes.budget {
            // The newest two are those of a prompt and its answer, which the next turn needs however short they are.
            let older = 0..self.kept.len().saturating_sub(2);
            let cheapest = older.min_by_key(|&index| self.kept[index].worth).unwrap_or(0);
            let mut lost = self.kept.remove(cheapest).expect("one is over the budget");
            self.floor = self.floor.max(lost.worth);
            pool.settle(&mut lost.trail, 0);
        }
    }

    /// Sets `trail` to the longest checkpoint of at least `least` tokens that `tokens` begins with, if there is
    /// one, and returns its length.
    pub fn restore(
        &mut self,
        pool: &mut TrailPool,
        scope: Scope,
        tokens: &[u32],
        least: usize,
        trail: &mut Trail,
    ) -> Option<usize> {
        let len = self.refresh(scope, tokens, least)?;
        pool.copy(&self.kept.back()?.trail, len, trail);
        Some(len)
    }

    /// Counts that checkpoint as just used, and returns its length.
    pub fn refresh(&mut self, scope: Scope, tokens: &[u32], least: usize) -> Option<usize> {
        let lens = self.kept.iter().enumerate().filter_map(|(index, kept)| {
            let fits = kept.scope == scope && kept.tokens.len() >= least && tokens.starts_with(&kept.tokens);
            fits.then_some((kept.tokens.len(), index))
        });
        let (len, index) = lens.max()?;
        let checkpoint = self.kept.remove(index)?;
        self.kept.push_back(Checkpoint { worth: self.floor + len as u64, ..checkpoint });
        Some(len)
    }

    /// A page that several share counts for each.
    fn bytes(&self, pool: &TrailPool) -> usize {
        self.kept.iter().map(|kept| pool.sizes.bytes(kept.trail.pages.len(), kept.trail.states.len())).sum()
    }
}
