//! Q6_K: 256 nibbles, 256 upper bit pairs, a signed sub-scale for each 16 values, then a scale.
//! The values are centred on 32.

use std::array::from_fn;

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Centred, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(256 values in 210 bytes, decode, GRID, pack);
const GRID: Grid<Centred> = Grid {
    levels: Centred(-32, 31),
    group_len: 16,
    sub_scales: Some((-128, 127)),
    reach: (8.0, 1.0),
    tries: (16, 24),
};

/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 0, width: 4, stride: 64 };
/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 128, width: 2, stride: 32 };
/// Where the sub-scales start.
pub const SUB_SCALES: usize = 192;
/// Where the scale is.
pub const SCALE: usize = 208;

fn steps(block: &[u8; 210]) -> [f32; 16] {
    let scale = read_scale(block, SCALE);
    from_fn(|group| scale * f32::from(block[SUB_SCALES + group] as i8))
}

fn decode(block: &[u8; 210], values: &mut [f32; 256]) {
    let steps = steps(block);
    *values = from_fn(|i| steps[i / 16] * ((HIGH.get(block, i) << 4 | LOW.get(block, i)) - 32) as f32);
}

fn pack(fit: &Fit, block: &mut [u8; 210]) {
    write_scale(block, SCALE, fit.scale);
    block[SUB_SCALES..].iter_mut().zip(fit.sub_scales).for_each(|(byte, &sub_scale)| *byte = sub_scale as u8);
    HIGH.fill(block, fit.levels, |level| (level + 32) >> 4);
    LOW.fill(block, fit.levels, |level| level);
}
