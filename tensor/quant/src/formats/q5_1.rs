//! Q5_1: a scale, the value of level zero, 32 fifth bits, then 32 nibbles.

use super::{BitPlane, Codec, codec, read_scale};

pub(crate) const CODEC: Codec = codec!(32 values in 24 bytes, decode, |_, _| unimplemented!());

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 4, width: 1, stride: 1 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 8, width: 4, stride: 16 };

fn decode(block: &[u8; 24], values: &mut [f32; 32]) {
    let (scale, base) = (read_scale(block, 0), read_scale(block, 2));
    *values = std::array::from_fn(|i| scale * (HIGH.get(block, i) << 4 | LOW.get(block, i)) as f32 + base);
}
