//! Draws a token from the candidates. Two of the ways steer each draw by those before it.

use super::candidates::Candidates;
use super::{Sampling, Stage};

/// How many of the likeliest tokens Mirostat 1 fits Zipf's law to.
const FITTED_TOKENS: usize = 100;

/// The constants of adaptive-p's curve, as llama.cpp has them: the distance from the target at which it has fallen by
/// half of its steepness, and that steepness.
const CURVE_WIDTH: f32 = 0.3;
const CURVE_STEEPNESS: f32 = 10.0;

pub(super) enum Drawing {
    Plain,
    /// Basu et al., "Mirostat", 2020: cuts the candidates so that the mean surprise approaches a target.
    Mirostat {
        /// The paper's μ, in bits.
        most_surprise: f32,
    },
    /// Prefers tokens whose probability would bring a decaying mean of those drawn to a target.
    Adaptive {
        sum: f32,
        weight: f32,
    },
}

impl Drawing {
    pub fn new(sampling: &Sampling) -> Self {
        if sampling.mirostat > 0 {
            Self::Mirostat { most_surprise: 2.0 * sampling.mirostat_tau }
        } else if sampling.adaptive_target >= 0.0 && sampling.order.contains(&Stage::AdaptiveP) {
            // As though every token so far had met the target.
            let weight = 1.0 / (1.0 - sampling.adaptive_decay);
            Self::Adaptive { sum: sampling.adaptive_target * weight, weight }
        } else {
            Self::Plain
        }
    }

    /// The token at `point`, from 0 to 1.
    pub fn draw(
        &mut self,
        candidates: &mut Candidates,
        sampling: &Sampling,
        vocabulary: usize,
        point: f64,
    ) -> u32 {
        match self {
            Self::Plain => candidates.draw(point).token,
            Self::Mirostat { most_surprise } => {
                if sampling.mirostat == 1 {
                    let exponent = zipf_exponent(candidates.highest_logits(FITTED_TOKENS));
                    candidates.truncate(zipf_top_k(exponent, *most_surprise, vocabulary));
                } else {
                    candidates.min_probability((-*most_surprise).exp2());
                }
                let drawn = candidates.draw(point);
                let surprise = -drawn.probability.log2();
                *most_surprise -= sampling.mirostat_eta * (surprise - sampling.mirostat_tau);
                drawn.token
            }
            Self::Adaptive { sum, weight } => {
                let aim = (2.0 * sampling.adaptive_target - *sum / *weight).clamp(0.0, 1.0);
                let drawn = candidates.draw_reshaped(point, |probability| {
                    let distance = (probability - aim).abs() / CURVE_WIDTH;
                    -CURVE_STEEPNESS * distance * distance / (1.0 + distance)
                });
                *sum = drawn.probability + sampling.adaptive_decay * *sum;
                *weight = 1.0 + sampling.adaptive_decay * *weight;
                drawn.token
            }
        }
    }
}

/// The least-squares slope of falling logits against the logarithm of their rank.
fn zipf_exponent(logits: Vec<f32>) -> f32 {
    let (mut covariance, mut variance) = (0.0, 0.0);
    for (pair, rank) in logits.windows(2).zip(1_u16..) {
        let step = (f32::from(rank + 1) / f32::from(rank)).ln();
        covariance += step * (pair[0] - pair[1]);
        variance += step * step;
    }
    covariance / variance
}

/// How many tokens to keep, under Zipf's law, for the least likely to have this surprise.
fn zipf_top_k(exponent: f32, surprise: f32, vocabulary: usize) -> usize {
    let epsilon = exponent - 1.0;
    let k = (epsilon * surprise.exp2() / (1.0 - (vocabulary as f32).powf(-epsilon))).powf(1.0 / exponent);
    (k as usize).max(1)
}
