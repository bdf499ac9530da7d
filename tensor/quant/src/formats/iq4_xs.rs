//! IQ4_XS: a scale, a six-bit sub-scale for each 32 values, then 256 nibbles that pick from the values
//! of IQ4_NL. The sub-scales are centred on 32.

use super::iq4_nl::{VALUES, index_of};
use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Fit, Grid, Listed};

pub(crate) const CODEC: Codec = codec!(256 values in 136 bytes, decode, GRID, pack);
const GRID: Grid<Listed> = Grid {
    levels: Listed(VALUES),
    group_len: 32,
    sub_scales: Some((-32, 31)),
    reach: (16.0, 24.0),
    tries: (12, 18),
};

/// The bits of each sub-scale above the fourth.
pub const SUB_SCALES_HIGH: BitPlane = BitPlane { start: 2, width: 2, stride: 1 };
/// The low four bits of each sub-scale.
pub const SUB_SCALES_LOW: BitPlane = BitPlane { start: 4, width: 4, stride: 1 };
/// The indices into [`VALUES`].
pub const NIBBLES: BitPlane = BitPlane { start: 8, width: 4, stride: 16 };

fn decode(block: &[u8; 136], values: &mut [f32; 256]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| {
        let sub_scale = (SUB_SCALES_HIGH.get(block, i / 32) << 4 | SUB_SCALES_LOW.get(block, i / 32)) - 32;
        scale * sub_scale as f32 * f32::from(VALUES[NIBBLES.get(block, i) as usize])
    });
}

fn pack(fit: &Fit, block: &mut [u8; 136]) {
    write_scale(block, 0, fit.scale);
    SUB_SCALES_HIGH.fill(block, fit.sub_scales, |sub_scale| (sub_scale + 32) >> 4);
    SUB_SCALES_LOW.fill(block, fit.sub_scales, |sub_scale| sub_scale);
    NIBBLES.fill(block, fit.levels, index_of);
}
