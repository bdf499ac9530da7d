//! Sliding-window and recurrent state from earlier page boundaries, for prompts that begin the same and then differ.

use std::collections::HashMap;

use super::history::PAGE_LEN;
use super::state::{State, StatePool};
use crate::prompt::Digest;

struct Checkpoint {
    state: State,
    /// Its tokens, which losing it would cost, on top of the floor when it was last used.
    worth: u64,
    /// When it was last used.
    used: u64,
}

/// Each is named by the hash of the page that it ends at. When they outgrow their memory, the cheapest to recompute
/// goes first, by Young's GreedyDual.
#[derive(Default)]
pub(crate) struct Checkpoints {
    kept: HashMap<Digest, Checkpoint>,
    bytes: usize,
    /// The worth of the last that went. As it rises, a long checkpoint that nobody uses loses its lead.
    floor: u64,
    uses: u64,
    /// The two that were used last. They are those of a prompt and its answer, which the next turn needs however
    /// short they are.
    newest: [Digest; 2],
}

impl Checkpoints {
    /// Keeps what `state` was after the pages with these hashes. It must reach their end.
    pub fn keep(&mut self, pool: &mut StatePool, hashes: &[Digest], state: &State) {
        let Some(&hash) = hashes.last() else { return };
        self.kept.entry(hash).or_insert_with(|| {
            let state = pool.snapshot(state, hashes.len() * PAGE_LEN);
            self.bytes += pool.state_bytes(&state);
            Checkpoint { state, worth: 0, used: 0 }
        });
        self.touch(hashes);
        while self.bytes > pool.sizes.budget {
            let older = self.kept.iter().filter(|(hash, _)| !self.newest.contains(hash));
            let cheapest = older.min_by_key(|(_, checkpoint)| (checkpoint.worth, checkpoint.used));
            let (&hash, checkpoint) = cheapest.expect("the budget holds any two");
            self.floor = self.floor.max(checkpoint.worth);
            self.forget(pool, &hash);
        }
    }

    /// The one that ends at the last of these pages.
    pub fn get(&self, hashes: &[Digest]) -> Option<&State> {
        Some(&self.kept.get(hashes.last()?)?.state)
    }

    /// Drops the checkpoint that ends at this page, if there is one.
    pub fn forget(&mut self, pool: &mut StatePool, hash: &Digest) {
        if let Some(mut checkpoint) = self.kept.remove(hash) {
            self.bytes -= pool.state_bytes(&checkpoint.state);
            pool.trim(&mut checkpoint.state, 0);
        }
    }

    /// Sets `state` to the longest checkpoint among these pages that has more than `beyond` tokens, if there is one,
    /// and returns its length.
    pub fn restore(
        &mut self,
        pool: &mut StatePool,
        hashes: &[Digest],
        beyond: usize,
        state: &mut State,
    ) -> Option<usize> {
        let len = self.refresh(hashes, beyond)?;
        pool.copy(&self.kept[&hashes[len / PAGE_LEN - 1]].state, len, state);
        Some(len)
    }

    /// Counts that checkpoint as just used, and returns its length.
    pub fn refresh(&mut self, hashes: &[Digest], beyond: usize) -> Option<usize> {
        let last = (beyond / PAGE_LEN..hashes.len()).rfind(|&page| self.kept.contains_key(&hashes[page]))?;
        self.touch(&hashes[..=last]);
        Some((last + 1) * PAGE_LEN)
    }

    fn touch(&mut self, hashes: &[Digest]) {
        let hash = hashes[hashes.len() - 1];
        let checkpoint = self.kept.get_mut(&hash).expect("the checkpoint is kept");
        self.uses += 1;
        checkpoint.used = self.uses;
        checkpoint.worth = self.floor + (hashes.len() * PAGE_LEN) as u64;
        if self.newest[0] != hash {
            self.newest = [hash, self.newest[0]];
        }
    }
}
