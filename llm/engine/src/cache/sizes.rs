//! How large sliding-window and recurrent state is, and how many pages and slots are enough for all of it.

use std::ops::Range;

use kvern_models::{CacheLayout, PoolLayout};
use kvern_quant::DType;

use super::history::PAGE_LEN;

/// The most memory for checkpoints. Addresses are reserved for all of it.
const MAX_BUDGET: usize = 256 << 30;
/// The most pages of a window's pool that checkpoints may have, since its slots are numbered in `i32`.
const MAX_WINDOW_PAGES: usize = (1 << 29) / PAGE_LEN;

/// How keys and values are cached.
#[derive(Clone, Copy)]
pub(crate) struct CacheTypes {
    pub keys: DType,
    pub values: DType,
}

impl CacheTypes {
    /// The memory that this many tokens take in a pool.
    pub fn bytes(self, pool: &PoolLayout, tokens: usize) -> usize {
        let bytes =
            |dtype: DType, len: usize| (len * tokens).div_ceil(dtype.block_len()) * dtype.block_bytes();
        bytes(self.keys, pool.key_len) + bytes(self.values, pool.value_len)
    }
}

/// The layers whose windows have one length, which share a pool of pages.
#[derive(Clone, Copy)]
pub(crate) struct WindowSizes {
    /// How many tokens a token sees, itself included.
    pub len: usize,
    /// The pages before a boundary that the token after it sees.
    behind: usize,
    pub page_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct StateSizes {
    pub windows: Vec<WindowSizes>,
    /// One slot of recurrent state, over all layers.
    pub slot_bytes: usize,
    /// The memory for checkpoints.
    pub budget: usize,
    /// The most drafted tokens in a step. The state is saved after each.
    pub drafts: usize,
}

impl WindowSizes {
    /// Which of its pages a sequence of `len` tokens needs.
    pub fn needed(&self, len: usize) -> Range<usize> {
        (len / PAGE_LEN).saturating_sub(self.behind)..len.div_ceil(PAGE_LEN)
    }

    /// The most pages that open sequences hold, with steps of `tokens`. Each has the window, the page that is being
    /// filled, and one that a step may begin.
    pub fn open_pages(&self, sequences: usize, tokens: usize) -> usize {
        sequences * (self.behind + 2) + tokens / PAGE_LEN
    }
}

impl StateSizes {
    /// With no budget for checkpoints and no drafts.
    pub fn new(layout: &CacheLayout, types: CacheTypes, context: usize) -> Self {
        let windows = layout.windows.iter().map(|(&len, pool)| WindowSizes {
            len,
            behind: (len - 1).min(context).div_ceil(PAGE_LEN),
            page_bytes: types.bytes(pool, PAGE_LEN),
        });
        Self { windows: windows.collect(), slot_bytes: layout.state_bytes(), budget: 0, drafts: 0 }
    }

    /// Gives checkpoints this much memory, or as much as they can use beside a pool of so many full pages. Each ends
    /// at a page of its own, and goes when that does.
    pub fn set_budget(&mut self, bytes: usize, pool_pages: usize) {
        let window_bytes: usize = self.windows.iter().map(|window| window.behind * window.page_bytes).sum();
        let largest = window_bytes + self.slot_bytes;
        let windows = self.windows.iter().map(|window| window.page_bytes.saturating_mul(MAX_WINDOW_PAGES));
        let most = windows.fold(MAX_BUDGET, usize::min).min(largest.saturating_mul(pool_pages));
        // With room for one, the checkpoint at the end of an answer would push out that of its prompt.
        self.budget = most.min(bytes).max(2 * largest);
    }

    /// Whether the model has neither kind of layer.
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty() && !self.recurs()
    }

    pub fn recurs(&self) -> bool {
        self.slot_bytes > 0
    }

    /// The most slots that open sequences hold. Each has its present state and that at its last boundary, both before
    /// a step and after it.
    pub fn open_slots(&self, sequences: usize) -> usize {
        if self.recurs() { 4 * sequences + self.drafts } else { 0 }
    }

    /// The most pages of a window's pool that are in use, with steps of `tokens`.
    pub fn pages(&self, window: &WindowSizes, sequences: usize, tokens: usize) -> usize {
        window.open_pages(sequences, tokens) + self.budget / window.page_bytes
    }

    /// The most slots that are in use, if a step of `tokens` takes a checkpoint at every boundary.
    pub fn slots(&self, sequences: usize, tokens: usize) -> usize {
        let checkpoints = self.budget.checked_div(self.slot_bytes);
        checkpoints.map_or(0, |checkpoints| self.open_slots(sequences) + tokens / PAGE_LEN + checkpoints)
    }

    /// The most memory that open sequences hold, with steps of `tokens`.
    pub fn open_bytes(&self, sequences: usize, tokens: usize) -> usize {
        let windows =
            self.windows.iter().map(|window| window.open_pages(sequences, tokens) * window.page_bytes);
        windows.sum::<usize>() + self.open_slots(sequences) * self.slot_bytes
    }
}
