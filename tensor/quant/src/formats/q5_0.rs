//! Q5_0: a scale, 32 fifth bits, then 32 nibbles; the values are centred on 16.

use super::{BitPlane, Codec, codec, extreme, nearest, read_scale, write_scale};

pub(crate) const CODEC: Codec = codec!(32 values in 22 bytes, decode, encode);

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 2, width: 1, stride: 1 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 6, width: 4, stride: 16 };

fn decode(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    *values = std::array::from_fn(|i| scale * ((HIGH.get(block, i) << 4 | LOW.get(block, i)) - 16) as f32);
}

fn encode(values: &[f32; 32], block: &mut [u8; 22]) {
    let scale = write_scale(block, 0, extreme(values) / -16.0);
    for (i, &value) in values.iter().enumerate() {
        let level = nearest(value, scale, -16, 15) + 16;
        HIGH.set(block, i, level >> 4);
        LOW.set(block, i, level);
    }
}
