//! The part of a vocabulary that most drafts come from.

use std::ops::Range;

/// BPE numbers its tokens from the most frequent, and special tokens come before or after the rest.
const MOST_LOW: usize = 31 << 10;
const MOST_HIGH: usize = 1 << 10;

/// The lowest ids of a vocabulary and its very highest.
///
/// ```
/// let frequent = kvern_models::FrequentTokens::of(248_320);
/// assert_eq!((frequent.count(), frequent.token(32_767)), (32_768, 248_319));
/// assert!(frequent.contains(11) && !frequent.contains(100_000));
/// ```
#[derive(Clone, Debug)]
pub struct FrequentTokens {
    low: Range<usize>,
    high: Range<usize>,
}

impl FrequentTokens {
    /// Those of a vocabulary of this size.
    pub fn of(vocabulary: usize) -> Self {
        let (low, high) = (MOST_LOW.min(vocabulary / 4), MOST_HIGH.min(vocabulary / 16));
        Self { low: 0..low, high: vocabulary - high..vocabulary }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.low.len() + self.high.len()
    }

    /// Whether a token is among them.
    pub fn contains(&self, token: u32) -> bool {
        self.low.contains(&(token as usize)) || self.high.contains(&(token as usize))
    }

    /// The token at this place among them.
    pub fn token(&self, place: usize) -> u32 {
        place.checked_sub(self.low.len()).map_or(place, |beyond| self.high.start + beyond) as u32
    }
}
