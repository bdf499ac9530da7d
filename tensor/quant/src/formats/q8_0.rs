//! Q8_0: a scale, then 32 signed bytes.

use super::{Codec, codec, extreme, nearest, read_scale, write_scale};

pub(crate) const CODEC: Codec = codec!(32 values in 34 bytes, decode, encode);

fn decode(block: &[u8; 34], values: &mut [f32; 32]) {
    let scale = read_scale(block, 0);
    for (value, &byte) in values.iter_mut().zip(&block[2..]) {
        *value = scale * f32::from(byte as i8);
    }
}

fn encode(values: &[f32; 32], block: &mut [u8; 34]) {
    let scale = write_scale(block, 0, extreme(values).abs() / 127.0);
    for (&value, byte) in values.iter().zip(&mut block[2..]) {
        *byte = nearest(value, scale, -127, 127) as u8;
    }
}
