//! Q3_K: 256 third bits, 256 bit pairs, a six-bit sub-scale for each 16 values, then a scale.
//! The values are centred on 4, and the sub-scales on 32.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Centred, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(256 values in 110 bytes, decode, GRID, pack);
const GRID: Grid<Centred> = Grid {
    levels: Centred(-4, 3),
    group_len: 16,
    sub_scales: Some((-32, 31)),
    reach: (0.25, 1.75),
    tries: (8, 24),
};

/// The third bit of each level.
pub const HIGH: BitPlane = BitPlane { start: 0, width: 1, stride: 32 };
/// The low two bits of each level.
pub const LOW: BitPlane = BitPlane { start: 32, width: 2, stride: 32 };
/// The low four bits of each sub-scale.
pub const SUB_SCALES_LOW: BitPlane = BitPlane { start: 96, width: 4, stride: 8 };
/// The bits of each sub-scale above the fourth.
pub const SUB_SCALES_HIGH: BitPlane = BitPlane { start: 104, width: 2, stride: 4 };
/// Where the scale is.
pub const SCALE: usize = 108;

fn decode(block: &[u8; 110], values: &mut [f32; 256]) {
    let scale = read_scale(block, SCALE);
    *values = std::array::from_fn(|i| {
        let sub_scale = (SUB_SCALES_HIGH.get(block, i / 16) << 4 | SUB_SCALES_LOW.get(block, i / 16)) - 32;
        scale * sub_scale as f32 * ((HIGH.get(block, i) << 2 | LOW.get(block, i)) - 4) as f32
    });
}

fn pack(fit: &Fit, block: &mut [u8; 110]) {
    write_scale(block, SCALE, fit.scale);
    SUB_SCALES_HIGH.fill(block, fit.sub_scales, |sub_scale| (sub_scale + 32) >> 4);
    SUB_SCALES_LOW.fill(block, fit.sub_scales, |sub_scale| sub_scale);
    HIGH.fill(block, fit.levels, |level| (level + 4) >> 2);
    LOW.fill(block, fit.levels, |level| level);
}
