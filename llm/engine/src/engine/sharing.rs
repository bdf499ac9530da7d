//! What a sequence can take from the cache: its own earlier tokens, others' pages, and checkpoints.

use super::{Engine, Sequence, SequenceId};
use crate::Error;
use crate::pages::{PAGE_LEN, PageCounts, Scope, last_boundary};

impl Engine {
    /// Ends a sequence and frees its pages.
    pub fn close(&mut self, id: SequenceId) {
        let mut sequence = self.sequences.swap_remove(self.index(id));
        let Sequence { tokens, table, trail, .. } = &mut sequence;
        let boundary = last_boundary(tokens.len());
        // Shared pages are of use to others only as far as a checkpoint.
        if self.has_trails() && (1..=table.shared_tokens()).contains(&boundary) {
            self.checkpoints.keep(&mut self.trails, table.scope, &tokens[..boundary], trail);
            // The one before is the likelier to be wanted, as the next prompt may rewrite this answer.
            self.checkpoints.refresh(table.scope, &tokens[..boundary - 1], 0);
        }
        self.pool.fit(table, 0);
        self.trails.settle(trail, 0);
        self.speculation.close(&sequence.drafter);
    }

    /// Forgets all but the first `len` tokens of a sequence, or fewer if that would cut a shared page.
    ///
    /// With sliding or recurrent layers it goes back further: to the sequence's last page boundary if that will do,
    /// or else to a [checkpoint](Self::checkpoint_at) or the start.
    pub fn truncate(&mut self, id: SequenceId, mut len: usize) {
        let (index, has_trails) = (self.index(id), self.has_trails());
        let Sequence { tokens, table, trail, marks, .. } = &mut self.sequences[index];
        marks.clear();
        if len >= tokens.len() {
            return;
        }
        if has_trails && len < last_boundary(tokens.len()) {
            len = self
                .checkpoints
                .restore(&mut self.trails, table.scope, &tokens[..len], 0, trail)
                .unwrap_or(0);
        } else if has_trails || len < table.shared_tokens() {
            len = last_boundary(len);
        }
        tokens.truncate(len);
        self.pool.fit(table, len);
        self.trails.settle(trail, len);
    }

    /// Keeps what it can of a sequence that `prompt` begins with, and returns the rest of `prompt`.
    ///
    /// That is at least its last token, since logits are not cached. A refusal changes nothing.
    pub fn reuse_prefix<'p>(&mut self, id: SequenceId, prompt: &'p [u32]) -> Result<&'p [u32], Error> {
        self.check_prompt(prompt)?;
        let reusable = &prompt[..prompt.len() - 1];
        self.truncate(id, self.tokens(id).iter().zip(reusable).take_while(|(held, new)| held == new).count());
        Ok(&prompt[self.tokens(id).len()..])
    }

    /// Has a sequence leave a checkpoint at the last page boundary within `len` tokens, now or when it gets there,
    /// unless it is a page past it. Only a model with sliding or recurrent layers needs one.
    pub fn checkpoint_at(&mut self, id: SequenceId, len: usize) {
        let (index, boundary) = (self.index(id), last_boundary(len));
        if !self.has_trails() || boundary == 0 {
            return;
        }
        let Sequence { tokens, table, trail, marks, .. } = &mut self.sequences[index];
        if boundary == last_boundary(tokens.len()) {
            self.checkpoints.keep(&mut self.trails, table.scope, &tokens[..boundary], trail);
        } else if let Err(place) = marks.binary_search(&boundary)
            && boundary > tokens.len()
        {
            marks.insert(place, boundary);
        }
    }

    /// What the pages of the cache are doing. Those of sliding layers are not among them.
    pub fn pages(&self) -> PageCounts {
        self.pool.counts()
    }

    /// The memory in use for windows and recurrent state, of open sequences and of checkpoints.
    pub fn state_bytes(&self) -> usize {
        self.trails.bytes()
    }

    /// How many more pages a sequence needs to hold this many tokens.
    pub(crate) fn pages_to_hold(&self, id: SequenceId, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_LEN) - self.sequences[self.index(id)].table.pages.len()
    }

    /// Keeps an empty sequence from sharing anything with those of other scopes.
    pub(crate) fn set_scope(&mut self, id: SequenceId, scope: Scope) {
        let index = self.index(id);
        self.sequences[index].table.scope = scope;
    }

    /// Lets other sequences find this one's full pages, even after it is closed.
    pub(crate) fn share(&mut self, id: SequenceId) {
        let index = self.index(id);
        let Sequence { tokens, table, .. } = &mut self.sequences[index];
        self.pool.share(table, tokens);
    }

    /// Extends a sequence with what the cache has of `wanted`, which agrees with the tokens that it holds.
    /// Returns how many it then holds.
    pub(crate) fn adopt(&mut self, id: SequenceId, wanted: &[u32]) -> usize {
        let (index, has_trails) = (self.index(id), self.has_trails());
        let Sequence { tokens, table, trail, .. } = &mut self.sequences[index];
        let (held, in_pages) = (tokens.len(), self.pool.reach(table, wanted));
        if in_pages <= held {
            return held;
        }
        let found = match has_trails {
            true => {
                self.checkpoints.restore(&mut self.trails, table.scope, &wanted[..in_pages], held + 1, trail)
            }
            false => Some(in_pages),
        };
        if let Some(found) = found {
            self.pool.adopt(table, &wanted[..found]);
            tokens.extend(&wanted[held..found]);
        }
        if found != Some(in_pages) {
            // Two prompts part here, as they do after common instructions, so a third may well.
            self.checkpoint_at(id, in_pages);
        }
        found.unwrap_or(held)
    }

    fn has_trails(&self) -> bool {
        self.trails.sizes.slides() || self.trails.sizes.recurs()
    }
}
