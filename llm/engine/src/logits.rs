//! A step's rows of logits, which stay on their device until a whole one is needed.

use std::ops::Range;

use kvern_plan::{Entry, Error, Session, Shortlist};

/// The name of a graph's output.
pub(crate) const OUTPUT: &str = "logits";
/// That of the hidden states, in the graphs of a draft head and its model.
pub(crate) const HIDDEN: &str = "hidden";

/// Some rows of the latest step, in order.
pub struct Logits<'a> {
    pub(crate) session: &'a mut Session,
    pub(crate) output: &'static str,
    pub(crate) row_len: usize,
    pub(crate) rows: Range<usize>,
}

/// The logits of one token.
pub struct Row<'a> {
    session: &'a mut Session,
    output: &'static str,
    number: usize,
    pub(crate) len: usize,
}

/// The likeliest token of a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guess {
    pub token: u32,
    pub probability: f32,
}

impl Guess {
    pub fn of(logits: &[f32]) -> Self {
        Self::among((0..).zip(logits.iter().copied()))
    }

    fn among(mut logits: impl Iterator<Item = (u32, f32)> + Clone) -> Self {
        /// Tokens this far below the likeliest add too little to matter.
        const NEGLIGIBLE: f32 = 10.0;
        let values = logits.clone().map(|(_, logit)| logit);
        let top = values.clone().fold(f32::MIN, f32::max);
        let total: f32 =
            values.filter(|&logit| logit > top - NEGLIGIBLE).map(|logit| (logit - top).exp()).sum();
        let token = logits.find(|&(_, logit)| logit == top).map_or(0, |(token, _)| token);
        Self { token, probability: total.recip() }
    }
}

/// Waits for the latest step, and says whether all its logits are finite.
pub(crate) fn are_finite(session: &mut Session, output: &str) -> Result<bool, Error> {
    if let Some(lists) = session.shortlists(output)? {
        return Ok(lists.iter().all(Shortlist::is_finite));
    }
    Ok(all_finite(session.output(output)?))
}

pub(crate) fn all_finite(numbers: &[f32]) -> bool {
    // With no early exit, this compiles to vector code.
    numbers.iter().fold(true, |finite, number| finite & number.is_finite())
}

impl Logits<'_> {
    /// How many have not been taken.
    pub fn remaining(&self) -> usize {
        self.rows.len()
    }

    /// Takes the first of those.
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        Some(Row { number: self.rows.next()?, session: self.session, output: self.output, len: self.row_len })
    }
}

impl Row<'_> {
    /// All of them.
    pub fn whole(&mut self) -> Result<&[f32], Error> {
        Ok(&self.session.output(self.output)?[self.number * self.len..][..self.len])
    }

    /// The highest, if the device has listed them.
    pub(crate) fn highest(&mut self) -> Result<Option<&[Entry]>, Error> {
        Ok(self.session.shortlists(self.output)?.and_then(|lists| lists[self.number].entries()))
    }

    pub(crate) fn guess(&mut self) -> Result<Guess, Error> {
        if let Some(entries) = self.highest()? {
            return Ok(Guess::among(entries.iter().map(|entry| (entry.position, entry.value))));
        }
        Ok(Guess::of(self.whole()?))
    }
}
