//! Q2_K: a four-bit sub-scale and minimum for each 16 values, 256 bit pairs, then a scale for the
//! sub-scales and one for the minimums.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::{Based, Fit, Grid};

pub(crate) const CODEC: Codec = codec!(256 values in 84 bytes, decode, GRID, pack);
const GRID: Grid<Based> =
    Grid { levels: Based(3), group_len: 16, sub_scales: Some((0, 15)), reach: (0.25, 1.0), tries: (8, 24) };

/// The sub-scales of the 16 groups, and after them their minimums.
pub const GROUPS: BitPlane = BitPlane { start: 0, width: 4, stride: 16 };
/// The levels.
pub const PAIRS: BitPlane = BitPlane { start: 16, width: 2, stride: 32 };
/// Where the two scales are.
pub const SCALES: usize = 80;

fn decode(block: &[u8; 84], values: &mut [f32; 256]) {
    let (scale, min_scale) = (read_scale(block, SCALES), read_scale(block, SCALES + 2));
    *values = std::array::from_fn(|i| {
        let (sub_scale, minimum) = (GROUPS.get(block, i / 16), GROUPS.get(block, 16 + i / 16));
        scale * sub_scale as f32 * PAIRS.get(block, i) as f32 - min_scale * minimum as f32
    });
}

fn pack(fit: &Fit, block: &mut [u8; 84]) {
    write_scale(block, SCALES, fit.scale);
    write_scale(block, SCALES + 2, fit.min_scale);
    GROUPS.fill(block, &[fit.sub_scales, fit.minimums].concat(), |number| number);
    PAIRS.fill(block, fit.levels, |level| level);
}
