//! What one sequence brings to a step.

use std::ops::Range;

/// Names an open sequence of one [`Engine`](crate::Engine). Using it after it is closed panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(pub(crate) u64);

/// Tokens to append to one sequence in a step.
#[derive(Clone, Debug)]
pub struct BatchEntry<'a> {
    /// The sequence.
    pub sequence: SequenceId,
    /// At least one token.
    pub tokens: &'a [u32],
    /// Which of the tokens need logits.
    pub logits: Rows,
}

/// A sequence's part in a step of the draft head.
#[derive(Clone, Debug)]
pub struct DraftEntry<'a> {
    /// The sequence, which has computed at least one token.
    pub sequence: SequenceId,
    /// The token after those computed, and then one for each step of the head that this draft has had.
    pub tokens: &'a [u32],
}

/// A choice among the tokens of a [`BatchEntry`].
#[derive(Clone, Debug)]
pub enum Rows {
    /// None, as in the middle of a prompt.
    None,
    /// The last, to choose the next token.
    Last,
    /// These, counted from the entry's first.
    Range(Range<usize>),
    /// This many at the end, which [`Engine::commit`](crate::Engine::commit) may take back, and the one before them.
    Drafted(usize),
}

impl BatchEntry<'_> {
    pub(crate) fn output_rows(&self) -> Range<usize> {
        match &self.logits {
            Rows::None => 0..0,
            Rows::Last => self.tokens.len() - 1..self.tokens.len(),
            Rows::Range(range) => range.clone(),
            Rows::Drafted(drafted) => self.tokens.len() - drafted - 1..self.tokens.len(),
        }
    }

    pub(crate) fn drafted(&self) -> usize {
        if let Rows::Drafted(drafted) = self.logits { drafted } else { 0 }
    }
}
