//! Finds the likeliest tokens among those that a grammar allows.

use super::candidates::Candidates;
use crate::{Constraint, Error};

/// The highest top-k for which single tokens are tried before a mask is computed.
const MAX_TRIED: usize = 100;

pub(super) struct Constrained {
    pub constraint: Constraint,
    masked: Vec<f32>,
}

impl Constrained {
    pub fn new(constraint: Constraint) -> Self {
        Self { constraint, masked: Vec::new() }
    }

    /// As [`Candidates::top_k`]. `unbiased` decides between endings when nothing else is left.
    pub fn top_k(
        &mut self,
        candidates: &mut Candidates,
        logits: &[f32],
        unbiased: &[f32],
        k: usize,
    ) -> Result<bool, Error> {
        let Self { constraint, masked } = self;
        // Where text is nearly free, a mask is at its dearest, and the best few tokens hold the same k.
        if k <= MAX_TRIED
            && !constraint.needs_mask()
            && candidates.top_k(logits, 2 * k + 8)
            && candidates.keep_allowed(k, |token| constraint.allows(token))?
        {
            return Ok(true);
        }

        masked.clear();
        masked.resize(logits.len(), f32::NEG_INFINITY);
        constraint.mask()?.iter_set_entries(|token| {
            if let Some(&logit) = logits.get(token) {
                masked[token] = logit;
            }
        });
        if candidates.top_k(masked, k) {
            return Ok(true);
        }
        // A finished grammar ends the answer, even under `ignore_eos`.
        for &token in constraint.endings()?.iter().filter(|&&token| (token as usize) < unbiased.len()) {
            masked[token as usize] = unbiased[token as usize];
        }
        Ok(candidates.top_k(masked, k))
    }
}
