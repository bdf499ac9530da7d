//! Finds the likeliest tokens among those that a grammar allows.

use std::time::{Duration, Instant};

use kvern_grammar::Constraint;

use super::FEW_CANDIDATES;
use super::candidates::Candidates;
use crate::Error;

/// How long single tokens are tried for, before a mask is computed. Only a mask can be stopped when it takes too long.
const MAX_TRYING: Duration = Duration::from_millis(20);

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
        if k <= FEW_CANDIDATES && !constraint.needs_mask() && candidates.top_k(logits, 2 * k + 8) {
            let started = Instant::now();
            let allows = |token| Ok(started.elapsed() < MAX_TRYING && constraint.allows(token)?);
            if candidates.keep_allowed(k, allows)? {
                return Ok(true);
            }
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
