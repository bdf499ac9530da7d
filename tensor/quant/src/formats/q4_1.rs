//! Q4_1: a scale, the value of level zero, then 32 nibbles.

use super::{BitPlane, Codec, codec, read_scale};

pub(crate) const CODEC: Codec = codec!(32 values in 20 bytes, decode, |_, _| unimplemented!());

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 4, width: 4, stride: 16 };

fn decode(block: &[u8; 20], values: &mut [f32; 32]) {
    let (scale, base) = (read_scale(block, 0), read_scale(block, 2));
    *values = std::array::from_fn(|i| scale * NIBBLES.get(block, i) as f32 + base);
}
