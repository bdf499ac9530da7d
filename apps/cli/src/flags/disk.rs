//! The flags that keep the prefix cache on disk.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_runtime::DiskCache;

use super::values::size;
use crate::outcome::Result;

#[derive(Args)]
pub struct DiskFlags {
    /// Keep the prefix cache in this folder too, across restarts
    #[arg(long, aliases = ["slot-save-path", "prompt-cache"], value_name = "DIR")]
    cache_disk: Option<PathBuf>,
    /// The most that it takes there
    #[arg(long, value_name = "MIB", value_parser = size, default_value = "16G", hide = true)]
    cache_disk_size: u64,
}

impl DiskFlags {
    /// Runs a command with the disk cache, if there is one, and then waits until that is written.
    pub fn around(&self, command: impl FnOnce(Option<DiskCache>) -> Result) -> Result {
        let disk = self.open();
        let outcome = command(disk.clone());
        disk.inspect(DiskCache::flush);
        outcome
    }

    fn open(&self) -> Option<DiskCache> {
        let mut folder = self.cache_disk.clone()?;
        // llama.cpp's --prompt-cache names a file, which it may have written.
        if folder.is_file() {
            folder.as_mut_os_string().push(".kvern");
        }
        let program = crate::PROGRAM.get().cloned().map_or_else(std::env::current_exe, Ok);
        let disk = program.and_then(|program| DiskCache::open(&folder, self.cache_disk_size, &program));
        disk.inspect_err(|error| log::warn!("going on without the cache in {}: {error}", folder.display()))
            .ok()
    }
}
