//! MXFP4, of the Open Compute Project's microscaling formats: an exponent byte, then 32 four-bit floats.

use super::{BitPlane, Codec, codec, extreme};

pub(crate) const CODEC: Codec = codec!(32 values in 17 bytes, decode, encode);

/// Twice the value of each four-bit float, which makes them all integers.
pub const VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
/// The indices into [`VALUES`].
pub const NIBBLES: BitPlane = BitPlane { start: 1, width: 4, stride: 16 };

/// Two to the power of `exponent - 128`. As in ggml, 255 is a number like any other.
#[inline(always)]
pub fn scale(exponent: u8) -> f32 {
    // The second form is that of the two subnormal powers. With no branch, this vectorises.
    let exponent = i32::from(exponent);
    f32::from_bits(((exponent - 1) << 23).max((exponent + 1) << 21) as u32)
}

fn decode(block: &[u8; 17], values: &mut [f32; 32]) {
    let scale = scale(block[0]);
    *values = std::array::from_fn(|i| scale * f32::from(VALUES[NIBBLES.get(block, i) as usize]));
}

fn encode(values: &[f32; 32], block: &mut [u8; 17]) {
    // The largest magnitude is then from 8 to 16 times the scale.
    block[0] = ((extreme(values).to_bits() >> 23) as u8).saturating_sub(2);
    let scale = scale(block[0]);
    for (i, &value) in values.iter().enumerate() {
        NIBBLES.set(block, i, nearest_index(value, scale));
    }
}

/// The first of the [`VALUES`] that `scale` brings nearest to `value`.
#[inline(always)]
pub(super) fn nearest_index(value: f32, scale: f32) -> i32 {
    let error = |index: &usize| (value - scale * f32::from(VALUES[*index])).abs().to_bits();
    (0..16).min_by_key(error).unwrap_or(0) as i32
}
