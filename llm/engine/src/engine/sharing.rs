//! The pages of the cache that sequences have in common.

use super::{Engine, Sequence, SequenceId};
use crate::pages::{PAGE_LEN, PageCounts};

impl Engine {
    /// What the pages of the cache are doing.
    pub fn pages(&self) -> PageCounts {
        self.pool.counts()
    }

    /// How many more pages a sequence needs to hold this many tokens.
    pub(crate) fn pages_to_hold(&self, id: SequenceId, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_LEN) - self.sequences[self.index(id)].table.pages.len()
    }

    /// Lets other sequences find this one's full pages, even after it is closed.
    pub(crate) fn share(&mut self, id: SequenceId) {
        let index = self.index(id);
        let Sequence { tokens, table, .. } = &mut self.sequences[index];
        self.pool.share(table, tokens);
    }

    /// Extends a sequence with the shared pages of `wanted`, which agrees with the tokens that it holds.
    /// Returns how many it then holds.
    pub(crate) fn adopt(&mut self, id: SequenceId, wanted: &[u32]) -> usize {
        let index = self.index(id);
        let Sequence { tokens, table, .. } = &mut self.sequences[index];
        self.pool.adopt(table, wanted);
        tokens.extend(wanted.get(tokens.len()..table.shared_tokens()).unwrap_or_default());
        tokens.len()
    }
}
