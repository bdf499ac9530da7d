//! Q1_0: a scale, then 128 bits, each set if its value is the scale and clear if it is minus the scale.

use super::{BitPlane, Codec, codec, read_scale, write_scale};
use crate::fit::Weighted;

pub(crate) const CODEC: Codec = codec!(128 values in 18 bytes, decode; weighted encode);

/// The signs.
pub const BITS: BitPlane = BitPlane { start: 2, width: 1, stride: 1 };

fn decode(block: &[u8; 18], values: &mut [f32; 128]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * (2 * BITS.get(block, i) - 1) as f32);
}

fn encode(weighted: &Weighted<128>, block: &mut [u8; 18]) {
    write_scale(block, 0, weighted.fit(|value| if value >= 0.0 { 1.0 } else { -1.0 }).scale);
    BITS.fill(block, &weighted.values.map(|value| i8::from(value >= 0.0)), |bit| bit);
}
