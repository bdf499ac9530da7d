//! Element types. C may pass any number for an enum, which Rust may not hold, so these are constants.

#![allow(dead_code, reason = "the constants are for the header")]

use kvern::DType;

use crate::status::{Failure, Result};

/// How a tensor's elements are stored. The numbers are those of GGUF and ggml.
pub type kvern_dtype = u32;

/// IEEE single precision: `float`.
pub const KVERN_F32: kvern_dtype = 0;
/// IEEE half precision.
pub const KVERN_F16: kvern_dtype = 1;
/// The upper half of a `float`.
pub const KVERN_BF16: kvern_dtype = 30;
/// Indices and positions: `int32_t`.
pub const KVERN_I32: kvern_dtype = 26;
/// Blocks of 32 eight-bit values.
pub const KVERN_Q8_0: kvern_dtype = 8;
/// Blocks of 32 four-bit values.
pub const KVERN_Q4_0: kvern_dtype = 2;
/// Blocks of 32 four-bit values above a minimum.
pub const KVERN_Q4_1: kvern_dtype = 3;
/// Blocks of 32 five-bit values.
pub const KVERN_Q5_0: kvern_dtype = 6;
/// Blocks of 32 five-bit values above a minimum.
pub const KVERN_Q5_1: kvern_dtype = 7;
/// Blocks of 256 two-bit values.
pub const KVERN_Q2_K: kvern_dtype = 10;
/// Blocks of 256 three-bit values.
pub const KVERN_Q3_K: kvern_dtype = 11;
/// Blocks of 256 four-bit values.
pub const KVERN_Q4_K: kvern_dtype = 12;
/// Blocks of 256 five-bit values.
pub const KVERN_Q5_K: kvern_dtype = 13;
/// Blocks of 256 six-bit values.
pub const KVERN_Q6_K: kvern_dtype = 14;
/// Blocks of 32 four-bit floats.
pub const KVERN_MXFP4: kvern_dtype = 39;
/// Blocks of 32 unevenly spaced four-bit values.
pub const KVERN_IQ4_NL: kvern_dtype = 20;
/// Blocks of 256 unevenly spaced four-bit values.
pub const KVERN_IQ4_XS: kvern_dtype = 23;
/// Blocks of 256 values from a grid, at 3.44 bits each.
pub const KVERN_IQ3_S: kvern_dtype = 21;
/// Blocks of 256 values from a grid, at 3.06 bits each.
pub const KVERN_IQ3_XXS: kvern_dtype = 18;
/// Blocks of 256 values from a grid, at 2.56 bits each.
pub const KVERN_IQ2_S: kvern_dtype = 22;
/// Blocks of 256 values from a grid, at 2.31 bits each.
pub const KVERN_IQ2_XS: kvern_dtype = 17;
/// Blocks of 256 values from a grid, at 2.06 bits each.
pub const KVERN_IQ2_XXS: kvern_dtype = 16;
/// Blocks of 256 values from a grid, at 1.75 bits each.
pub const KVERN_IQ1_M: kvern_dtype = 29;
/// Blocks of 256 values from a grid, at 1.56 bits each.
pub const KVERN_IQ1_S: kvern_dtype = 19;
/// Blocks of 64 four-bit floats.
pub const KVERN_NVFP4: kvern_dtype = 40;
/// Blocks of 128 signs.
pub const KVERN_Q1_0: kvern_dtype = 41;
/// Blocks of 64 two-bit values.
pub const KVERN_Q2_0: kvern_dtype = 42;
/// An eight-bit float of up to 448.
pub const KVERN_F8_E4M3: kvern_dtype = 43;

pub fn element_type(dtype: kvern_dtype) -> Result<DType> {
    DType::from_gguf_id(dtype).ok_or_else(|| Failure::unknown(dtype, "kvern_dtype"))
}
