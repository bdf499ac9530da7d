//! Q4_K: a header of scales and minimums, then 256 nibbles.

use super::{BitPlane, Codec, codec, sub_scales::Groups};
use crate::fit::{Based, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(256 values in 144 bytes, decode, GRID, pack);
const GRID: Grid<Based> =
    Grid { levels: Based(15), group_len: 32, sub_scales: Some((0, 63)), reach: (1.0, 1.0), tries: (24, 48) };

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 16, width: 4, stride: 32 };

fn decode(block: &[u8; 144], values: &mut [f32; 256]) {
    let groups = Groups::read(block);
    *values = std::array::from_fn(|i| groups.value(i, NIBBLES.get(block, i)));
}

fn pack(fit: &Fit, block: &mut [u8; 144]) {
    Groups::write(fit, block);
    NIBBLES.fill(block, fit.levels, |level| level);
}
