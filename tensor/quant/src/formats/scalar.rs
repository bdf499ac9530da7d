//! Plain little-endian numbers.

use half::{bf16, f16};

use super::{Codec, codec};

pub const F32: Codec = codec!(
    1 values in 4 bytes,
    |bytes, [value]| *value = f32::from_le_bytes(*bytes),
    |[value], bytes| *bytes = value.to_le_bytes()
);

pub const F16: Codec = codec!(
    1 values in 2 bytes,
    |bytes, [value]| *value = f16::from_le_bytes(*bytes).to_f32(),
    |[value], bytes| *bytes = f16::from_f32(*value).to_le_bytes()
);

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
