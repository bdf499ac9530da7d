//! Q5_0: a scale, 32 fifth bits, then 32 nibbles; the values are centred on 16.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Centred, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(32 values in 22 bytes, decode, GRID, pack);
const GRID: Grid<Centred> =
    Grid { levels: Centred(-16, 15), group_len: 32, sub_scales: None, reach: (2.0, 1.25), tries: (4, 24) };

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 2, width: 1, stride: 1 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 6, width: 4, stride: 16 };

fn decode(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * ((HIGH.get(block, i) << 4 | LOW.get(block, i)) - 16) as f32);
}

fn pack(fit: &Fit, block: &mut [u8; 22]) {
    write_scale(block, 0, fit.scale);
    HIGH.fill(block, fit.levels, |level| (level + 16) >> 4);
    LOW.fill(block, fit.levels, |level| level);
}
