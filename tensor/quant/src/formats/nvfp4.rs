//! NVFP4, NVIDIA's format: four scales that are F8_E4M3, then four groups of 16 of MXFP4's four-bit floats.

use half::f16;

use super::mxfp4::{VALUES, nearest_index};
use super::{BitPlane, Codec, codec, extreme, f8_e4m3};

pub(crate) const CODEC: Codec = codec!(64 values in 36 bytes, decode, encode);

/// The values that share a scale.
pub const GROUP: usize = 16;
/// The indices into [`VALUES`].
pub const NIBBLES: BitPlane = BitPlane { start: 4, width: 4, stride: 8 };
/// How many times larger the scale of [`VALUES`], which are doubled, is than what [`scale_as_half`] gives.
pub const HALF_GAIN: f32 = f8_e4m3::HALF_GAIN / 2.0;
const LARGEST_FLOAT: f32 = 6.0;
pub(crate) const MAX: f32 = LARGEST_FLOAT * f8_e4m3::MAX;

/// The bits of a half. As in ggml, the sign is ignored, and the positive NaN is zero.
#[inline(always)]
pub fn scale_as_half(code: u8) -> u16 {
    u16::from(if code == f8_e4m3::NAN { 0 } else { code & 0x7f }) << 7
}

fn scale(code: u8) -> f32 {
    f16::from_bits(scale_as_half(code)).to_f32() * HALF_GAIN
}

fn decode(block: &[u8; 36], values: &mut [f32; 64]) {
    let scales = [0, 1, 2, 3].map(|group| scale(block[group]));
    *values = std::array::from_fn(|i| scales[i / GROUP] * f32::from(VALUES[NIBBLES.get(block, i) as usize]));
}

fn encode(values: &[f32; 64], block: &mut [u8; 36]) {
    for (group, values) in values.chunks(GROUP).enumerate() {
        // The least scale above zero still keeps something of a group that is too small for it.
        block[group] = f8_e4m3::from_f32(extreme(values).abs().min(MAX) / LARGEST_FLOAT).max(1);
        let scale = scale(block[group]);
        for (i, &value) in values.iter().enumerate() {
            NIBBLES.set(block, group * GROUP + i, nearest_index(value, scale));
        }
    }
}
