//! The flags that say how many tokens a sequence may cache, and in what types.

use clap::Args;
use kvern_engine::Options;
use kvern_quant::DType;

use super::values::{cache_type, count};

#[derive(Args)]
pub struct ContextFlag {
    /// The most tokens in a sequence; 0 is the model's limit
    #[arg(short, long, value_name = "N", value_parser = count, default_value_t = 0)]
    ctx_size: usize,
}

impl ContextFlag {
    /// `None` stands for the model's own limit.
    pub fn tokens(&self) -> Option<usize> {
        Some(self.ctx_size).filter(|&tokens| tokens > 0)
    }
}

#[derive(Args)]
pub struct CacheTypeFlags {
    /// How keys are cached: f16, bf16, f32, q8_0 or q4_0 [-ctk]
    #[arg(long, alias = "ctk", value_name = "TYPE", value_parser = cache_type, default_value = "f16")]
    cache_type_k: DType,
    /// How values are cached [-ctv]
    #[arg(long, alias = "ctv", value_name = "TYPE", value_parser = cache_type, default_value = "f16")]
    cache_type_v: DType,
}

impl CacheTypeFlags {
    pub fn options(&self) -> Options {
        Options { key_type: self.cache_type_k, value_type: self.cache_type_v, ..Options::default() }
    }
}
