//! Least squares for a block that has one scale, and is too long to be a group.

use super::Effort;
use super::groups::{LANES, LEAST_WEIGHT};
use super::levels::inverse;

/// A block's values, and what the squared error of each counts for.
pub(crate) struct Weighted<'a, const LEN: usize> {
    pub values: &'a [f32; LEN],
    weights: [f32; LEN],
}

/// The best scale for some levels.
pub(crate) struct Scaled {
    pub scale: f32,
    /// How much less the error is than with a scale of zero.
    pub gain: f32,
}

impl<'a, const LEN: usize> Weighted<'a, LEN> {
    /// The block at `index` of those that `effort` is for.
    pub fn new(values: &'a [f32; LEN], effort: Effort, index: usize) -> Self {
        let mut weights = [1.0; LEN];
        if let Effort::Search(Some(importance)) = effort {
            let importance = &importance.as_chunks::<LEN>().0[index];
            let share = inverse(importance.iter().copied().fold(0.0, f32::max));
            weights = importance.map(|importance| importance * share + LEAST_WEIGHT);
        }
        Self { values, weights }
    }

    /// Fits a scale to the level of each value. If a value is not finite, nor is the scale.
    #[inline(always)]
    pub fn fit(&self, level_of: impl Fn(f32) -> f32) -> Scaled {
        let (mut products, mut squares) = ([0.0; LANES], [0.0; LANES]);
        let rows = self.values.as_chunks::<LANES>().0.iter().zip(self.weights.as_chunks::<LANES>().0);
        for (values, weights) in rows {
            for lane in 0..LANES {
                let level = level_of(values[lane]);
                products[lane] += weights[lane] * level * values[lane];
                squares[lane] += weights[lane] * level * level;
            }
        }
        let product: f32 = products.iter().sum();
        let scale = product * inverse(squares.iter().sum());
        Scaled { scale, gain: scale * product }
    }
}
