//! The `kvern` command. Results go to standard output, and everything else to standard error.
//!
//! It is a library so that the Python package can hold it too. It has no stable interface.

#![forbid(unsafe_code)]

mod backlog;
mod commands;
mod flags;
mod input;
mod interrupt;
mod outcome;
mod output_files;
mod progress;
mod table;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches, Parser};
use kvern_base::failure;

use commands::Command;
use flags::{Log, MessageFlags, Translation};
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

/// Every command and flag, built as [`flags::translate`] needs them.
fn command() -> clap::Command {
    let mut root = Cli::command();
    root.build();
    root
}

/// The file that holds this code.
static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Runs a command line, whose first word is the program's name, and returns the exit code. `program` is the file that
/// holds this code, if that is not the process's own.
pub fn main(words: impl IntoIterator<Item = OsString>, program: Option<PathBuf>) -> u8 {
    failure::install_hook();
    program.into_iter().for_each(|program| _ = PROGRAM.set(program));
    let mut log = Log::default();
    run(&Vec::from_iter(words), &mut log).map_or_else(|failure| failure.report(), |()| 0)
}

fn run(words: &[OsString], log: &mut Log) -> Result {
    interrupt::install()?;
    let root = command();
    let line = flags::translate(&root, words.iter().cloned(), |name| env::var_os(name));
    let cli = root
        .try_get_matches_from(&line.words)
        .and_then(|matches| Cli::from_arg_matches(&matches))
        .unwrap_or_else(|error| with_variable(error, &line).exit());
    cli.messages.start_log(matches!(cli.command, Command::Serve(_)), log)?;
    line.check()?;
    let mut outcome = cli.command.run(words);
    if let Err(Failure::Usage(message) | Failure::Failed(message)) = &mut outcome
        && let Some(source) =
            line.sources.iter().find(|source| source.file.as_ref().is_some_and(|file| message.contains(file)))
    {
        *message += &format!(" (from {})", source.variable);
    }
    outcome
}

/// Names the variable, if the flag that clap refuses came from one.
fn with_variable(mut error: clap::Error, line: &Translation) -> clap::Error {
    let shown = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    if let Some(source) = line.sources.iter().find(|source| shown.split(' ').next() == Some(&source.flag)) {
        error.insert(ContextKind::InvalidArg, ContextValue::String(source.variable.clone()));
    }
    error
}
