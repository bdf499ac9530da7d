//! Q5_K: a header of scales and minimums, 256 fifth bits, then 256 nibbles.

use super::{BitPlane, Codec, codec, sub_scales::Groups};
use crate::fit::{Based, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(256 values in 176 bytes, decode, GRID, pack);
const GRID: Grid<Based> = Grid {
    levels: Based(31),
    group_len: 32,
    sub_scales: Some((0, 63)),
    reach: (1.25, 0.75),
    tries: (24, 48),
};

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 16, width: 1, stride: 32 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 48, width: 4, stride: 32 };

fn decode(block: &[u8; 176], values: &mut [f32; 256]) {
    let groups = Groups::read(block);
    *values = std::array::from_fn(|i| groups.value(i, HIGH.get(block, i) << 4 | LOW.get(block, i)));
}

fn pack(fit: &Fit, block: &mut [u8; 176]) {
    Groups::write(fit, block);
    HIGH.fill(block, fit.levels, |level| level >> 4);
    LOW.fill(block, fit.levels, |level| level);
}
