//! The 16-byte header of Q4_K and Q5_K: two scales, then a six-bit sub-scale and minimum for each 32 values.

use std::array::from_fn;

use super::{read_scale, write_scale};
use crate::fit::Fit;

/// Each group's values are `step * level - drop`.
pub struct Groups {
    step: [f32; 8],
    drop: [f32; 8],
}

impl Groups {
    pub fn read(block: &[u8]) -> Self {
        // The first four groups have a byte each; the rest have a nibble and those bytes' spare bits.
        let field = |group: usize, start: usize, shift: u8| match group {
            0..4 => block[start + group] & 63,
            _ => (block[8 + group] >> shift & 15) | (block[start + group - 4] >> 6 << 4),
        };
        let (scale, min_scale) = (read_scale(block, 0), read_scale(block, 2));
        Self {
            step: from_fn(|group| scale * f32::from(field(group, 4, 0))),
            drop: from_fn(|group| min_scale * f32::from(field(group, 8, 4))),
        }
    }

    pub fn write(fit: &Fit, block: &mut [u8]) {
        write_scale(block, 0, fit.scale);
        write_scale(block, 2, fit.min_scale);
        for (fields, start, shift) in [(fit.sub_scales, 4, 0), (fit.minimums, 8, 4)] {
            for group in 0..4 {
                let (early, late) = (fields[group] as u8, fields[group + 4] as u8);
                block[start + group] = early | (late >> 4 << 6);
                block[12 + group] |= (late & 15) << shift;
            }
        }
    }

    pub fn value(&self, element: usize, level: i32) -> f32 {
        self.step[element / 32] * level as f32 - self.drop[element / 32]
    }
}
