//! Q6_K: 256 nibbles, 256 upper bit pairs, a signed sub-scale for each 16 values, then a scale.
//! The values are centred on 32.

use std::array::from_fn;

use super::{BitPlane, Codec, codec, extreme, nearest, read_scale, write_scale};

pub(crate) const CODEC: Codec = codec!(256 values in 210 bytes, decode, encode);

/// The low four bits of each level.
pub const LOW: BitPlane = BitPlane { start: 0, width: 4, stride: 64 };
/// The bits of each level above the fourth.
pub const HIGH: BitPlane = BitPlane { start: 128, width: 2, stride: 32 };
/// Where the sub-scales start.
pub const SUB_SCALES: usize = 192;
/// Where the scale is.
pub const SCALE: usize = 208;

fn steps(block: &[u8; 210]) -> [f32; 16] {
    let scale = read_scale(block, SCALE);
    from_fn(|group| scale * f32::from(block[SUB_SCALES + group] as i8))
}

fn decode(block: &[u8; 210], values: &mut [f32; 256]) {
    let steps = steps(block);
    *values = from_fn(|i| steps[i / 16] * ((HIGH.get(block, i) << 4 | LOW.get(block, i)) - 32) as f32);
}

fn encode(values: &[f32; 256], block: &mut [u8; 210]) {
    let wanted: [f32; 16] = from_fn(|group| extreme(&values[group * 16..][..16]) / -32.0);
    let scale = write_scale(block, SCALE, extreme(&wanted) / -128.0);
    for (group, step) in wanted.into_iter().enumerate() {
        block[SUB_SCALES + group] = nearest(step, scale, -128, 127) as u8;
    }
    let steps = steps(block);
    for (i, &value) in values.iter().enumerate() {
        let level = nearest(value, steps[i / 16], -32, 31) + 32;
        HIGH.set(block, i, level >> 4);
        LOW.set(block, i, level);
    }
}
