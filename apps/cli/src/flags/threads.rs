//! The flag for the number of threads.

use clap::Args;
use kvern_devices::DeviceOptions;

use super::values::{Limit, threads};

#[derive(Args, Clone, Copy)]
pub struct ThreadsFlag {
    /// Threads; -1 is one for each usable core
    #[arg(short, long, value_name = "N", value_parser = threads, default_value = "-1")]
    pub threads: Limit,
}

impl ThreadsFlag {
    pub fn options(self) -> DeviceOptions {
        DeviceOptions::with_threads(self.threads.0)
    }
}
