//! Plain little-endian numbers.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Codec, codec};

/// Halves converted by one call, which uses vector instructions where there are any.
const RUN: usize = 512;

pub const F32: Codec = codec!(
    1 values in 4 bytes,
    |bytes, [value]| *value = f32::from_le_bytes(*bytes),
    |[value], bytes| *bytes = value.to_le_bytes()
);

pub const F16: Codec = Codec {
    block_len: 1,
    block_bytes: 2,
    decode: |bytes, values| {
        for (bytes, values) in bytes.as_chunks().0.chunks(RUN).zip(values.chunks_mut(RUN)) {
            let halves = &mut [f16::ZERO; RUN][..values.len()];
            halves.iter_mut().zip(bytes).for_each(|(half, &bytes)| *half = f16::from_le_bytes(bytes));
            halves.convert_to_f32_slice(values);
        }
    },
    encode: |values, _, bytes| {
        for (values, bytes) in values.chunks(RUN).zip(bytes.as_chunks_mut().0.chunks_mut(RUN)) {
            let halves = &mut [f16::ZERO; RUN][..values.len()];
            halves.convert_from_f32_slice(values);
            bytes.iter_mut().zip(halves).for_each(|(bytes, half)| *bytes = half.to_le_bytes());
        }
    },
};

pub const BF16: Codec = codec!(
    1 values in 2 bytes,
    |bytes, [value]| *value = bf16::from_le_bytes(*bytes).to_f32(),
    |[value], bytes| *bytes = bf16::from_f32(*value).to_le_bytes()
);

pub const I32: Codec = codec!(
    1 values in 4 bytes,
    |bytes, [value]| *value = i32::from_le_bytes(*bytes) as f32,
    |[value], bytes| *bytes = (*value as i32).to_le_bytes()
);
