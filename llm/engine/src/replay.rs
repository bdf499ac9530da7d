//! Finds where NaN or infinite logits began, by running their sequence again with the numeric checks on.

use std::ops::Range;
use std::{fmt, mem};

use kvern_plan::{BadNumber, Error, Session};

use crate::batch::{Batch, Feed, Placement, Rows};
use crate::trail::TrailPool;

/// The first number in the computation of a sequence that was NaN or infinite.
#[derive(Debug)]
pub struct FirstFault {
    /// The positions of the tokens in the step that computed it. Its index counts rows from the first.
    pub positions: Range<usize>,
    /// The node, the tensor and the index.
    pub number: Box<BadNumber>,
}

impl fmt::Display for FirstFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { positions: Range { start, end }, number } = self;
        write!(f, "In the step over positions {start} to {}, {number}", end - 1)
    }
}

/// The means to run steps of at most `chunk` tokens.
pub(crate) struct Replay<'a> {
    pub session: &'a mut Session,
    pub batch: &'a mut Batch,
    pub trails: &'a mut TrailPool,
    pub chunk: usize,
}

impl Replay<'_> {
    /// Runs the tokens that a sequence holds, since a fault may have lain in its cache, and then `feed`.
    /// The full pages of those tokens get the numbers that they had, and the sequence's own trail is not touched.
    pub fn first_fault(&mut self, held: &[u32], placement: Placement, feed: &Feed) -> Option<FirstFault> {
        let was_checking = mem::replace(&mut self.session.diagnostics().check_numbers, true);
        let earlier = held.chunks(self.chunk).map(|tokens| Feed { tokens, logits: Rows::None, ..*feed });
        let (mut positions, mut trail) = (0..0, self.trails.trail());
        let outcome = earlier.chain([feed.clone()]).try_for_each(|feed| {
            positions = positions.end..positions.end + feed.tokens.len();
            self.batch.clear();
            self.trails.settle(&mut trail, positions.start);
            self.trails.extend(&mut trail, positions.start, positions.end..=positions.end, &[]);
            self.batch.push(&feed, Placement { start: positions.start, trail: &trail, ..placement });
            self.batch.submit(self.session)?;
            self.session.output("logits").map(drop)
        });
        self.trails.settle(&mut trail, 0);
        self.session.diagnostics().check_numbers = was_checking;
        match outcome {
            Err(Error::BadNumber(number)) => Some(FirstFault { positions, number }),
            _ => None,
        }
    }
}
