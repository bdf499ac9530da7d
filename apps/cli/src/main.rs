//! The `kvern` command. Results go to standard output, and everything else to standard error.

#![forbid(unsafe_code)]

mod commands;
mod flags;
mod input;
mod log;
mod outcome;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;

use commands::Command;
use outcome::{Failure, Result};

/// Runs GGUF and safetensors language models
#[derive(Parser)]
#[command(name = "kvern", version, propagate_version = true, args_override_self = true, after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also show details, such as the whole prompt
    #[arg(short, long, global = true, aliases = ["log-verbose", "verbose-prompt"])]
    #[arg(help_heading = "Messages", display_order = 100)]
    verbose: bool,
    /// Show only errors
    #[arg(short, long, global = true, alias = "log-disable", help_heading = "Messages", display_order = 100)]
    quiet: bool,
}

const EXAMPLE: &str = "Example:
  kvern run HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is the capital of France?\"";

fn main() -> ExitCode {
    run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run() -> Result {
    let line = flags::translate(Cli::command(), std::env::args_os());
    let cli = Cli::parse_from(&line.words);
    log::start(match cli {
        Cli { quiet: true, .. } => Level::ERROR,
        Cli { verbose: true, .. } => Level::DEBUG,
        _ => Level::INFO,
    });
    if !line.refused.is_empty() {
        let flags = line.refused.join(", ");
        return Err(Failure::Usage(format!(
            "kvern lacks {flags}, and ignoring that would change the output"
        )));
    }
    for flag in &line.ignored {
        tracing::warn!("ignoring {flag}, which kvern lacks; it affects only speed, placement or looks");
    }
    cli.command.run()
}
