//! Q4_1: a scale, the value of level zero, then 32 nibbles.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Based, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(32 values in 20 bytes, decode, GRID, pack);
const GRID: Grid<Based> =
    Grid { levels: Based(15), group_len: 32, sub_scales: None, reach: (1.0, 1.0), tries: (3, 48) };

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 4, width: 4, stride: 16 };

fn decode(block: &[u8; 20], values: &mut [f32; 32]) {
    let (scale, base) = (read_scale(block, 0), read_scale(block, 2));
    *values = std::array::from_fn(|i| scale * NIBBLES.get(block, i) as f32 + base);
}

fn pack(fit: &Fit, block: &mut [u8; 20]) {
    write_scale(block, 0, fit.scale);
    write_scale(block, 2, -fit.min_scale);
    NIBBLES.fill(block, fit.levels, |level| level);
}
