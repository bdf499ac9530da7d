//! Q5_K: a header of scales and minimums, 256 fifth bits, then 256 nibbles.

use super::{BitPlane, Codec, codec, sub_scales::Groups};

pub(crate) const CODEC: Codec = codec!(256 values in 176 bytes, decode, encode);

/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 16, width: 1, stride: 32 };
/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 48, width: 4, stride: 32 };

fn decode(block: &[u8; 176], values: &mut [f32; 256]) {
    let groups = Groups::read(block);
    *values = std::array::from_fn(|i| groups.value(i, HIGH.get(block, i) << 4 | LOW.get(block, i)));
}

fn encode(values: &[f32; 256], block: &mut [u8; 176]) {
    let groups = Groups::fit(values, 31, block);
    for (i, &value) in values.iter().enumerate() {
        let level = groups.level(i, value, 31);
        HIGH.set(block, i, level >> 4);
        LOW.set(block, i, level);
    }
}
