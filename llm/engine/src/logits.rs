//! A step's rows of logits, which stay on their device until a whole one is needed.

use std::ops::Range;

use kvern_plan::{Entry, Error, Session, Shortlist};

/// The name of a graph's output.
pub(crate) const OUTPUT: &str = "logits";

/// Some rows of the latest step, in order.
pub struct Logits<'a> {
    pub(crate) session: &'a mut Session,
    pub(crate) row_len: usize,
    pub(crate) rows: Range<usize>,
}

/// The logits of one token.
pub struct Row<'a> {
    session: &'a mut Session,
    number: usize,
    pub(crate) len: usize,
}

/// Waits for the latest step, and says whether all its logits are finite.
pub(crate) fn are_finite(session: &mut Session) -> Result<bool, Error> {
    if let Some(lists) = session.shortlists(OUTPUT)? {
        return Ok(lists.iter().all(Shortlist::is_finite));
    }
    // With no early exit, this compiles to vector code.
    Ok(session.output(OUTPUT)?.iter().fold(true, |finite, logit| finite & logit.is_finite()))
}

impl Logits<'_> {
    /// How many have not been taken.
    pub fn remaining(&self) -> usize {
        self.rows.len()
    }

    /// Takes the first of those.
    pub fn next_row(&mut self) -> Option<Row<'_>> {
        Some(Row { number: self.rows.next()?, session: self.session, len: self.row_len })
    }
}

impl Row<'_> {
    /// All of them.
    pub fn whole(&mut self) -> Result<&[f32], Error> {
        Ok(&self.session.output(OUTPUT)?[self.number * self.len..][..self.len])
    }

    /// The highest, if the device has listed them.
    pub(crate) fn highest(&mut self) -> Result<Option<&[Entry]>, Error> {
        Ok(self.session.shortlists(OUTPUT)?.and_then(|lists| lists[self.number].entries()))
    }
}
