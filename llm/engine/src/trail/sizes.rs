//! How large trails are, and how many pages and slots are enough for all of them.

use std::ops::Range;

use kvern_models::Config;

use crate::Options;
use crate::pages::PAGE_LEN;

/// The most checkpoints, however small. Each is compared with every prompt.
pub(super) const MAX_CHECKPOINTS: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct TrailSizes {
    /// The pages before a boundary that the token after it sees, if any layer slides.
    behind: Option<usize>,
    page_bytes: usize,
    state_bytes: usize,
    /// The memory for checkpoints.
    pub budget: usize,
    /// The most drafted tokens in a step. The state is saved after each.
    pub drafts: usize,
}

impl TrailSizes {
    pub fn new(config: &Config, options: &Options, context: usize) -> Self {
        let cache = config.cache();
        let behind = config.window.map(|window| (window - 1).min(context).div_ceil(PAGE_LEN));
        let page_bytes = options.pair_bytes(cache.sliding_keys * PAGE_LEN);
        let sizes =
            Self { behind, page_bytes, state_bytes: cache.state_bytes, budget: 0, drafts: options.drafts };
        // With room for one, the checkpoint at the end of an answer would push out that of its prompt.
        let least = 2 * sizes.bytes(behind.unwrap_or(0), 1);
        Self { budget: options.checkpoint_bytes.clamp(least, least / 2 * MAX_CHECKPOINTS), ..sizes }
    }

    pub fn slides(&self) -> bool {
        self.behind.is_some()
    }

    pub fn recurs(&self) -> bool {
        self.state_bytes > 0
    }

    pub fn bytes(&self, pages: usize, slots: usize) -> usize {
        pages * self.page_bytes + slots * self.state_bytes
    }

    /// Which of its pages a sequence of `len` tokens needs.
    pub fn window_pages(&self, len: usize) -> Range<usize> {
        self.behind.map_or(0..0, |behind| (len / PAGE_LEN).saturating_sub(behind)..len.div_ceil(PAGE_LEN))
    }

    /// The window, the page that is being filled, and one that a step may begin.
    pub fn pages_a_sequence(&self) -> usize {
        self.behind.map_or(0, |behind| behind + 2)
    }

    /// The present state and that at the last boundary, both before a step and after it.
    pub fn slots_a_sequence(&self) -> usize {
        if self.recurs() { 4 } else { 0 }
    }

    /// The most pages that are in use, with steps of `tokens`.
    pub fn pages(&self, sequences: usize, tokens: usize) -> usize {
        self.behind.map_or(0, |behind| {
            let kept = self.budget.checked_div(self.page_bytes).unwrap_or(usize::MAX);
            sequences * self.pages_a_sequence() + tokens / PAGE_LEN + kept.min(behind * MAX_CHECKPOINTS)
        })
    }

    /// The most slots that are in use, if a step of `tokens` takes a checkpoint at every boundary.
    pub fn slots(&self, sequences: usize, tokens: usize) -> usize {
        self.budget.checked_div(self.state_bytes).map_or(0, |kept| {
            sequences * self.slots_a_sequence() + tokens / PAGE_LEN + self.drafts + kept.min(MAX_CHECKPOINTS)
        })
    }

    /// The memory of the open sequences' trails, with steps of `tokens`.
    pub fn open_bytes(&self, sequences: usize, tokens: usize) -> usize {
        self.bytes(
            sequences * self.pages_a_sequence() + tokens / PAGE_LEN,
            sequences * self.slots_a_sequence() + self.drafts,
        )
    }
}
