//! Drafts for a sequence.

use super::Engine;
use crate::drafts::Room;
use crate::{SequenceId, Speculation};

impl Engine {
    /// Has answers drafted from now on, within [`Options::drafts`](crate::Options::drafts).
    ///
    /// # Panics
    /// If a sequence is open.
    pub fn speculate(&mut self, speculation: Speculation) {
        assert!(self.sequences.is_empty(), "the source of drafts is chosen before any sequence is opened");
        self.speculation = speculation;
    }

    /// The most drafted tokens in a step.
    pub(crate) fn drafts(&self) -> usize {
        self.max_drafts()
    }

    /// Appends to `tokens`, of which the sequence holds all but the last, those that may well follow. Returns how many.
    pub(crate) fn draft(&mut self, id: SequenceId, tokens: &mut Vec<u32>, room: Room) -> usize {
        let (index, known) = (self.index(id), tokens.len());
        if room.tokens > 0 {
            self.speculation.draft(&mut self.sequences[index].drafter, tokens, room);
        }
        // A draft model may have more tokens than this one.
        let drafted = tokens[known..].iter().take_while(|&&token| (token as usize) < self.vocabulary).count();
        tokens.truncate(known + drafted);
        drafted
    }
}
