//! `cargo xtask compare-disk`: what the disk cache saves, and what it costs.

use std::path::PathBuf;

use clap::Args;

use crate::workspace::{Binary, run};
use crate::{Result, judges};

/// Time a prompt of 8,000 tokens cold and after a restart, and servers with and without a disk cache in turns
#[derive(Args)]
pub struct CompareDisk {
    /// The GGUF file
    model: PathBuf,
    #[command(flatten)]
    binary: Binary,
}

impl CompareDisk {
    pub fn run(&self) -> Result {
        run(judges::script("disk_cache_rates", &self.binary.build()?)?.arg(&self.model))
    }
}
