//! Q5_1: a scale, the value of level zero, 32 fifth bits, then 32 nibbles.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Based, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(32 values in 24 bytes, decode, GRID, pack);
const GRID: Grid<Based> =
    Grid { levels: Based(31), group_len: 32, sub_scales: None, reach: (1.25, 0.75), tries: (3, 48) };

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 4, width: 1, stride: 1 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 8, width: 4, stride: 16 };

fn decode(block: &[u8; 24], values: &mut [f32; 32]) {
    let (scale, base) = (read_scale(block, 0), read_scale(block, 2));
    *values = std::array::from_fn(|i| scale * (HIGH.get(block, i) << 4 | LOW.get(block, i)) as f32 + base);
}

fn pack(fit: &Fit, block: &mut [u8; 24]) {
    write_scale(block, 0, fit.scale);
    write_scale(block, 2, -fit.min_scale);
    HIGH.fill(block, fit.levels, |level| level >> 4);
    LOW.fill(block, fit.levels, |level| level);
}
