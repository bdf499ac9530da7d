//! Q4_0: a scale, then 32 nibbles centred on 8.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Centred, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(32 values in 18 bytes, decode, GRID, pack);
const GRID: Grid<Centred> =
    Grid { levels: Centred(-8, 7), group_len: 32, sub_scales: None, reach: (0.25, 1.75), tries: (4, 24) };

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 2, width: 4, stride: 16 };

fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * (NIBBLES.get(block, i) - 8) as f32);
}

fn pack(fit: &Fit, block: &mut [u8; 18]) {
    write_scale(block, 0, fit.scale);
    NIBBLES.fill(block, fit.levels, |level| level + 8);
}
