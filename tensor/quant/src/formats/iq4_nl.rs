//! IQ4_NL: a scale, then 32 nibbles that pick from unevenly spaced values.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Fit, Grid, Listed};

pub(crate) const CODEC: Codec = codec!(32 values in 18 bytes, decode, GRID, pack);
const GRID: Grid<Listed> =
    Grid { levels: Listed(VALUES), group_len: 32, sub_scales: None, reach: (16.0, 24.0), tries: (12, 18) };

/// What each nibble stands for, as Iwan Kawrakow chose for ggml.
pub const VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// The indices into [`VALUES`].
pub const NIBBLES: BitPlane = BitPlane { start: 2, width: 4, stride: 16 };

fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * f32::from(VALUES[NIBBLES.get(block, i) as usize]));
}

fn pack(fit: &Fit, block: &mut [u8; 18]) {
    write_scale(block, 0, fit.scale);
    NIBBLES.fill(block, fit.levels, index_of);
}

pub(super) fn index_of(level: i8) -> i8 {
    VALUES.iter().map(|&value| i8::from(value < level)).sum()
}
