//! What a sequence can take from the cache: its own earlier tokens, others' pages, and checkpoints.

use super::{Engine, Sequence};
use crate::cache::{History, PageCounts, last_boundary};
use crate::entry::SequenceId;
use crate::error::{Error, check_prompt_tokens};
use crate::prompt::Prompt;

impl Engine {
    /// Ends a sequence and frees its pages.
    pub fn close(&mut self, id: SequenceId) {
        let index = self.index_to_change(id);
        self.save_pages(index);
        let Sequence { computed, ref table, .. } = self.sequences[index];
        let boundary = last_boundary(computed);
        // Shared pages are of use to others only as far as a checkpoint.
        if self.has_state() && (1..=table.shared_tokens()).contains(&boundary) {
            self.keep_checkpoint(index, boundary);
            // The one before is the likelier to be wanted, as the next prompt may rewrite this answer.
            if let Some(earlier) =
                self.checkpoints.refresh(self.sequences[index].history.hashes(boundary - 1), 0)
            {
                // The disk may have been behind when that was made.
                self.save_checkpoint(index, earlier);
            }
        }
        let Sequence { mut table, mut state, .. } = self.sequences.swap_remove(index);
        self.pages.shrink(&mut table, 0);
        self.states.trim(&mut state, 0);
    }

    /// Forgets all but the first `len` tokens of a sequence, or fewer if that would cut a shared page.
    ///
    /// With sliding or recurrent layers it goes back further: to the sequence's last page boundary if that will do,
    /// or else to a [checkpoint](Self::checkpoint_at) or the start.
    pub fn truncate(&mut self, id: SequenceId, mut len: usize) {
        let (index, has_state) = (self.index_to_change(id), self.has_state());
        let Sequence { history, computed, table, state, marks, hidden, .. } = &mut self.sequences[index];
        marks.clear();
        if len >= *computed {
            return;
        }
        if has_state && len < last_boundary(*computed) {
            len = self.checkpoints.restore(&mut self.states, history.hashes(len), 0, state).unwrap_or(0);
        } else if has_state || len < table.shared_tokens() {
            len = last_boundary(len);
        }
        hidden.take_back(*computed - len);
        *computed = len;
        history.truncate(len);
        self.pages.shrink(table, len);
        self.states.trim(state, len);
    }

    /// Keeps what it can of a sequence that `tokens` begins with, and returns the rest of them.
    ///
    /// That is at least the last, since logits are not cached. A refusal changes nothing.
    pub fn reuse_prefix<'t>(&mut self, id: SequenceId, tokens: &'t [u32]) -> Result<&'t [u32], Error> {
        check_prompt_tokens(tokens, self.context, self.vocabulary)?;
        self.truncate(id, self.sequence(id).history.matching(0, &tokens[..tokens.len() - 1]));
        Ok(&tokens[self.sequence(id).computed..])
    }

    /// Has a sequence begin with another prompt, of the same salt and adapter. It keeps what it can of the tokens and
    /// media that the two have in common, up to `most`.
    pub(crate) fn change_prompt(&mut self, id: SequenceId, prompt: &Prompt, most: usize) {
        let history = &self.sequence(id).history;
        let same_media = history.prompt().media_part_at(prompt).unwrap_or(most);
        self.truncate(id, history.matching(0, &prompt.tokens).min(same_media).min(most));
        let index = self.index(id);
        self.sequences[index].history = History::new(&self.identity, prompt, self.context);
    }

    /// Has a sequence leave a checkpoint at the last page boundary within `len` tokens, now or when it gets there,
    /// unless it is a page past it. Only a model with sliding or recurrent layers needs one.
    pub fn checkpoint_at(&mut self, id: SequenceId, len: usize) {
        let (index, boundary) = (self.index_to_change(id), last_boundary(len));
        if !self.has_state() || boundary == 0 {
            return;
        }
        let Sequence { computed, marks, .. } = &mut self.sequences[index];
        if boundary == last_boundary(*computed) {
            self.keep_checkpoint(index, boundary);
        } else if let Err(place) = marks.binary_search(&boundary)
            && boundary > *computed
        {
            marks.insert(place, boundary);
        }
    }

    /// What the pages of the cache are doing. Those of sliding layers are not among them.
    pub fn pages(&self) -> PageCounts {
        self.pages.counts()
    }

    /// The memory in use for sliding-window and recurrent state, of open sequences and of checkpoints.
    pub fn state_bytes(&self) -> usize {
        self.states.bytes()
    }

    /// How many more pages a sequence needs to hold this many tokens.
    pub fn pages_to_hold(&self, id: SequenceId, tokens: usize) -> usize {
        self.sequence(id).table.missing(tokens)
    }

    /// The tokens in the full pages on which two sequences agree, whether or not those have been computed.
    pub fn common_prefix(&self, first: SequenceId, second: SequenceId) -> usize {
        self.sequence(first).history.common_prefix(&self.sequence(second).history)
    }

    /// Puts a sequence's full pages in the prefix cache, where others find them even after it is closed.
    pub fn share(&mut self, id: SequenceId) {
        let index = self.index(id);
        let Sequence { history, computed, table, .. } = &mut self.sequences[index];
        self.pages.share(table, history.hashes(*computed));
        self.save_pages(index);
    }

    /// Extends a sequence with what the prefix cache has of `wanted`, which agrees with the tokens that it has
    /// computed. Returns how many it then has.
    pub fn adopt(&mut self, id: SequenceId, wanted: &[u32]) -> usize {
        let (index, has_state) = (self.index_to_change(id), self.has_state());
        let Sequence { history, computed, table, state, hidden, .. } = &mut self.sequences[index];
        if wanted.len() <= *computed {
            return *computed;
        }
        history.write(*computed, &wanted[*computed..]);
        let in_pages = self.pages.reach(table, history.hashes(wanted.len()));
        if in_pages <= *computed {
            return *computed;
        }
        let found = match has_state {
            true => self.checkpoints.restore(&mut self.states, history.hashes(in_pages), *computed, state),
            false => Some(in_pages),
        };
        if let Some(found) = found {
            self.pages.adopt(table, history.hashes(found));
            hidden.clear();
            *computed = found;
        }
        if found != Some(in_pages) {
            // Two prompts part here, as they do after common instructions, so a third may well.
            self.checkpoint_at(id, in_pages);
        }
        self.sequences[index].computed
    }

    /// The place of a sequence, which first drops any tokens that it has not committed.
    pub(super) fn index_to_change(&mut self, id: SequenceId) -> usize {
        let index = self.index(id);
        self.release_pending(index);
        index
    }

    /// Keeps what a sequence's state was at this boundary, which it must still reach.
    pub(super) fn keep_checkpoint(&mut self, index: usize, boundary: usize) {
        let Sequence { history, state, .. } = &self.sequences[index];
        self.checkpoints.keep(&mut self.states, history.hashes(boundary), state);
        self.save_checkpoint(index, boundary);
    }

    pub(super) fn has_state(&self) -> bool {
        !self.states.sizes.is_empty()
    }
}
