//! The `kvern` command. Results go to standard output, and everything else to standard error.

#![forbid(unsafe_code)]

mod commands;
mod flags;
mod input;
mod interrupt;
mod making;
mod outcome;
mod progress;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use kvern_base::{failure, log};

use commands::Command;
use flags::MessageFlags;
use outcome::{Failure, Result};

/// Runs GGUF and safetensors language models
#[derive(Parser)]
#[command(name = "kvern", bin_name = "kvern", version, propagate_version = true, args_override_self = true)]
#[command(after_help = EXAMPLE, mut_subcommands = point_to_manual)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    messages: MessageFlags,
}

const EXAMPLE: &str = "Example:
  kvern run HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is the capital of France?\"";

/// Help leaves out the flags that few need, so it says where they are.
fn point_to_manual(command: clap::Command) -> clap::Command {
    if !command.get_arguments().any(clap::Arg::is_hide_set) {
        return command;
    }
    let ending = command.get_after_help().cloned().unwrap_or_default();
    command.after_help(format!(
        "More flags are in the manual: docs/commands.md and docs/llama-cpp.md.\n\n{ending}"
    ))
}

fn main() -> ExitCode {
    failure::install_hook();
    run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run() -> Result {
    let line = flags::translate(Cli::command(), std::env::args_os());
    let cli = Cli::parse_from(&line.words);
    cli.messages.start_log()?;
    if !line.refused.is_empty() {
        let flags = line.refused.join(", ");
        return Err(Failure::Usage(format!(
            "kvern lacks {flags}, and ignoring that would change the output"
        )));
    }
    for flag in &line.ignored {
        log::warn!("ignoring {flag}, which kvern lacks; it would not change the answer to a text");
    }
    cli.command.run()
}
