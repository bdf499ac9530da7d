//! Whether a source's drafts pay for its own steps. It rests whenever they have cost more than they saved.

use super::odds::{GRADES, Odds};
use crate::logits::Guess;

/// How often a guess comes true, for each sixth of the probability that its source gave it.
const PRIORS: [f32; GRADES] = [0.15, 0.3, 0.45, 0.6, 0.75, 0.9];
/// The most that past drafts may pay for future ones, in steps of the main model.
const MOST_CREDIT: f32 = 4.0;
/// The steps in a first rest. Each is twice the last, until drafts pay again.
const FIRST_REST: usize = 4;
const LONGEST_REST: usize = 128;

/// The account of one sequence.
pub(super) struct Ledger {
    odds: Odds,
    credit: f32,
    /// The tokens in the latest draft.
    drafted: usize,
    /// The steps left to rest.
    resting: usize,
    /// The steps of the next rest.
    next_rest: usize,
}

/// What a drafted token costs, as a share of what a step spends on each of its own.
#[derive(Clone, Copy)]
pub(super) struct Prices {
    pub check: f32,
    pub guess: f32,
}

impl Ledger {
    pub fn new() -> Self {
        Self { odds: Odds::new(PRIORS), credit: MOST_CREDIT, drafted: 0, resting: 0, next_rest: FIRST_REST }
    }

    /// Credits what the latest draft saved, and returns whether to draft again now.
    pub fn is_due(&mut self, tokens: &[u32]) -> bool {
        self.credit += self.odds.settle(tokens).min(std::mem::take(&mut self.drafted)) as f32;
        if self.credit < 0.0 {
            self.credit = 0.0;
            self.resting = self.next_rest;
            self.next_rest = LONGEST_REST.min(2 * self.next_rest);
        } else if self.credit >= MOST_CREDIT {
            self.credit = MOST_CREDIT;
            self.resting = 0;
            self.next_rest = FIRST_REST;
        } else {
            self.resting = self.resting.saturating_sub(1);
        }
        self.resting == 0
    }

    /// Appends a guess to `tokens` if the chance of its being right repays the check. Returns whether another may.
    pub fn offer(
        &mut self,
        Guess { token, probability }: Guess,
        prices: Prices,
        tokens: &mut Vec<u32>,
    ) -> bool {
        let chance = self.odds.guess(token, ((probability * GRADES as f32) as usize).min(GRADES - 1));
        self.credit -= prices.guess;
        if chance < prices.check {
            return false;
        }
        tokens.push(token);
        self.credit -= prices.check;
        self.drafted += 1;
        chance >= prices.check + prices.guess
    }
}
