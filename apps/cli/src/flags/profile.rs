//! The flag that times each step of a command.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_plan::Profile;

use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct ProfileFlag {
    /// Write a Perfetto trace of the steps, and show the time by op
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

impl ProfileFlag {
    /// Runs a command with the profile that its engines should record to. The steps are saved even if it fails.
    pub fn around(&self, command: impl FnOnce(Option<Profile>) -> Result) -> Result {
        let Some(path) = &self.profile else { return command(None) };
        if path.is_dir() || !path.with_file_name(".").is_dir() {
            return Err(Failure::Failed(format!(
                "--profile needs a file in a folder that exists, not {}",
                path.display()
            )));
        }
        let profile = Profile::default();
        let outcome = command(Some(profile.clone()));
        if profile.is_empty() {
            return outcome;
        }
        log::info!("{profile}");
        outcome.and(profile.save(path).map_err(Failure::from))
    }
}
