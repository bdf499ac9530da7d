//! Lets a thread that waits fetch what it will read in a coming job, so that memory is not idle between jobs.

use std::ops::Range;

use super::sync::fetch_line;

const LINE_BYTES: usize = 64;
/// The lines that are asked for between two looks for work.
const BATCH: usize = 8;
/// The most that a thread fetches ahead. It must stay in the second-level cache.
const MOST_BYTES: usize = 256 << 10;

/// The addresses that a coming job reads: one or two ranges, each of which its tasks go through in order.
#[derive(Clone, Default, PartialEq)]
pub struct Forecast(pub [Range<usize>; 2]);

/// One thread's progress through its share of a forecast.
#[derive(Default)]
pub struct Fetcher {
    forecast: Forecast,
    left: [Range<usize>; 2],
}

impl Fetcher {
    /// Turns to the start of one of `lanes` shares, unless it is at work on this forecast.
    pub fn follow(&mut self, forecast: &Forecast, lane: usize, lanes: usize) {
        if self.forecast != *forecast {
            let most = MOST_BYTES / if forecast.0[1].is_empty() { 1 } else { 2 };
            self.left = forecast.0.each_ref().map(|range| {
                let (share, start) = (range.len() / lanes, range.start + range.len() / lanes * lane);
                start..start + share.min(most)
            });
            self.forecast.clone_from(forecast);
        }
    }

    /// Asks for a few more lines, and returns whether there were any.
    pub fn advance(&mut self) -> bool {
        let any = self.left.iter().any(|left| !left.is_empty());
        for left in &mut self.left {
            left.clone().step_by(LINE_BYTES).take(BATCH).for_each(fetch_line);
            left.start = left.end.min(left.start + BATCH * LINE_BYTES);
        }
        any
    }
}
