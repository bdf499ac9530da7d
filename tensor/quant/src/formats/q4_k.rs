//! Q4_K: a header of scales and minimums, then 256 nibbles.

use super::{BitPlane, Codec, codec, sub_scales::Groups};

pub(crate) const CODEC: Codec = codec!(256 values in 144 bytes, decode, encode);

/// The levels.
pub const NIBBLES: BitPlane = BitPlane { start: 16, width: 4, stride: 32 };

fn decode(block: &[u8; 144], values: &mut [f32; 256]) {
    let groups = Groups::read(block);
    *values = std::array::from_fn(|i| groups.value(i, NIBBLES.get(block, i)));
}

fn encode(values: &[f32; 256], block: &mut [u8; 144]) {
    let groups = Groups::fit(values, 15, block);
    for (i, &value) in values.iter().enumerate() {
        NIBBLES.set(block, i, groups.level(i, value, 15));
    }
}
