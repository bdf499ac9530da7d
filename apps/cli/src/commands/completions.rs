//! `kvern completions`: a script that teaches a shell the commands and their flags.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::outcome::{Result, print};

/// Print a script with which a shell completes commands and flags
#[derive(Args)]
#[command(after_help = "Example:\n  kvern completions fish > ~/.config/fish/completions/kvern.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(&self) -> Result {
        // The generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "kvern", &mut script);
        print(&String::from_utf8(script)?)
    }
}
