//! Q4_0: a scale, then 32 nibbles centred on 8.

use super::{BitPlane, Codec, codec, extreme, nearest, read_scale, write_scale};

pub(crate) const CODEC: Codec = codec!(32 values in 18 bytes, decode, encode);

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 2, width: 4, stride: 16 };

fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * (NIBBLES.get(block, i) - 8) as f32);
}

fn encode(values: &[f32; 32], block: &mut [u8; 18]) {
    let scale = write_scale(block, 0, extreme(values) / -8.0);
    for (i, &value) in values.iter().enumerate() {
        NIBBLES.set(block, i, nearest(value, scale, -8, 7) + 8);
    }
}
