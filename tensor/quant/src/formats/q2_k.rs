//! Q2_K: a four-bit sub-scale and minimum for each 16 values, 256 bit pairs, then a scale for the
//! sub-scales and one for the minimums.

use super::{BitPlane, Codec, codec, read_scale};

pub(crate) const CODEC: Codec = codec!(256 values in 84 bytes, decode, |_, _| unimplemented!());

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
