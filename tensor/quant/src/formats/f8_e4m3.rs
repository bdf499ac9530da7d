//! F8_E4M3, of the Open Compute Project's eight-bit floats: a sign, four bits of exponent and three of mantissa.
//! It has no infinities, and only the largest code of each sign is NaN.

use half::f16;

use super::{Codec, codec};

pub(crate) const CODEC: Codec = codec!(
    1 values in 1 bytes,
    |&[code], [value]| *value = to_f32(code),
    |&[value], [code]| *code = from_f32(value)
);

/// The largest value.
pub const MAX: f32 = 448.0;
/// How many times larger a value is than what [`to_half`] gives.
pub const HALF_GAIN: f32 = 256.0;
pub(super) const NAN: u8 = 0x7f;
const LEAST_NORMAL: f32 = 1.0 / 64.0;

static VALUES: [f32; 256] = {
    let (mut values, mut code) = ([0.0; 256], 0);
    while code < 256 {
        values[code] = f16::from_bits(to_half(code as u8)).to_f32_const() * HALF_GAIN;
        code += 1;
    }
    values
};

/// The bits of the half that has a code's sign, exponent and mantissa. With no branch, this vectorises.
#[inline(always)]
pub const fn to_half(code: u8) -> u16 {
    // The sign is now in the exponent's top bit too. Only NaN carries into that bit, and so leaves it set.
    let bits = (code as i8 as u16) << 7;
    bits ^ (bits.wrapping_add(1 << 7) & 1 << 14)
}

/// What a code stands for.
#[inline]
fn to_f32(code: u8) -> f32 {
    VALUES[usize::from(code)]
}

/// The nearest code, with ties to even. What overflows is NaN.
pub(super) fn from_f32(value: f32) -> u8 {
    let (sign, bits) = ((value.to_bits() >> 24) as u8 & 0x80, value.abs().to_bits());
    let code = if bits < LEAST_NORMAL.to_bits() {
        (value.abs() * (8.0 / LEAST_NORMAL)).round_ties_even() as u32
    } else {
        ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3)
    };
    sign | code.min(NAN.into()) as u8
}
