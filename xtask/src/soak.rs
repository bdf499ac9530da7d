//! `cargo xtask soak`: the server under a long and unruly load.

use std::path::PathBuf;

use clap::Args;

use crate::workspace::{Binary, run};
use crate::{Result, judges};

/// Load a server with 64 clients, and fail if it loses an answer, a page or memory
///
/// Needs Linux, and micromamba and the network on first use.
#[derive(Args)]
pub struct Soak {
    /// The model [default: a random one, so small that a leak shows]
    model: Option<PathBuf>,
    /// Serve three copies of it, with memory for two
    #[arg(long)]
    three: bool,
    /// How long the load lasts
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(10..))]
    seconds: u32,
    #[command(flatten)]
    binary: Binary,
}

impl Soak {
    pub fn run(&self) -> Result {
        let script = if self.three { "soak_models" } else { "soak" };
        run(judges::script(script, &self.binary.build()?)?.arg(self.seconds.to_string()).args(&self.model))
    }
}
