//! ggml's tensor types, including those that kvern can list but not decode.

use kvern_quant::DType;

use crate::error::{Fault, damaged};

/// What is needed to name a type and to find the size of its data.
#[derive(Clone, Copy)]
pub(super) struct TensorType {
    pub name: &'static str,
    pub block_len: usize,
    pub block_bytes: usize,
}

/// Id, name, elements in a block and bytes in a block, as ggml's `gguf` package gives them.
const UNDECODED: &[(u32, &str, usize, usize)] = &[
    (9, "Q8_1", 32, 40),
    (15, "Q8_K", 256, 292),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
];

impl TensorType {
    pub fn from_id(id: u32) -> Result<Self, Fault> {
        if let Some(dtype) = DType::from_gguf_id(id) {
            return Ok(Self {
                name: dtype.name(),
                block_len: dtype.block_len(),
                block_bytes: dtype.block_bytes(),
            });
        }
        match UNDECODED.iter().find(|row| row.0 == id) {
            Some(&(_, name, block_len, block_bytes)) => Ok(Self { name, block_len, block_bytes }),
            None => damaged!("unknown tensor type {id}, unless it comes from a newer ggml or a fork"),
        }
    }
}
