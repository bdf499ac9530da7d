//! The 16-byte header of Q4_K and Q5_K: two scales, then a six-bit sub-scale and minimum for each 32 values.

use std::array::from_fn;

use super::{extreme, nearest, read_scale, write_scale};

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

    /// Writes a header under which levels `0..=top` span each group's values.
    pub fn fit(values: &[f32; 256], top: i32, block: &mut [u8]) -> Self {
        let group = |index: usize| values[index * 32..][..32].iter().copied();
        let drops: [f32; 8] = from_fn(|g| -group(g).fold(0.0, f32::min));
        let steps: [f32; 8] = from_fn(|g| (group(g).fold(0.0, f32::max) + drops[g]) / top as f32);
        for (wanted, at, start, shift) in [(steps, 0, 4, 0), (drops, 2, 8, 4)] {
            let scale = write_scale(block, at, extreme(&wanted) / 63.0);
            let fields = wanted.map(|value| nearest(value, scale, 0, 63) as u8);
            for g in 0..4 {
                block[start + g] = fields[g] | (fields[g + 4] >> 4 << 6);
                block[12 + g] |= (fields[g + 4] & 15) << shift;
            }
        }
        Self::read(block)
    }

    pub fn value(&self, element: usize, level: i32) -> f32 {
        self.step[element / 32] * level as f32 - self.drop[element / 32]
    }

    pub fn level(&self, element: usize, value: f32, top: i32) -> i32 {
        nearest(value + self.drop[element / 32], self.step[element / 32], 0, top)
    }
}
