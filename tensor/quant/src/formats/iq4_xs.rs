//! IQ4_XS: a scale, a six-bit sub-scale for each 32 values, then 256 nibbles that pick from the values
//! of IQ4_NL. The sub-scales are centred on 32.

use super::{BitPlane, Codec, codec, iq4_nl::VALUES, read_scale};

pub(crate) const CODEC: Codec = codec!(256 values in 136 bytes, decode, |_, _| unimplemented!());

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
