//! `cargo xtask decode`: the portable block decoders as a filter, for the judges to compare bit by bit.

use std::io::{self, Read, Write};

use clap::Args;
use kvern_quant::DType;

use crate::Result;

/// Decode blocks from standard input to little-endian f32 on standard output
#[derive(Args)]
pub struct Decode {
    /// Their type, such as Q4_K
    #[arg(value_name = "TYPE", value_parser = |name: &str| DType::from_name(name).ok_or("no such type"))]
    dtype: DType,
}

impl Decode {
    pub fn run(&self) -> Result {
        let mut blocks = Vec::new();
        io::stdin().read_to_end(&mut blocks)?;
        if !blocks.len().is_multiple_of(self.dtype.block_bytes()) {
            return Err(format!("{} bytes are not whole {} blocks", blocks.len(), self.dtype).into());
        }
        Ok(io::stdout().write_all(&DType::F32.encode_to_vec(&self.dtype.decode_to_vec(&blocks)))?)
    }
}
