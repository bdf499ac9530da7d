//! Developer commands, run as `cargo xtask`.

#![forbid(unsafe_code)]

mod compare;
mod decode;
mod judges;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Developer commands for kvern
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Compare(compare::Compare),
    Conformance(judges::Conformance),
    Python(judges::Python),
    Decode(decode::Decode),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Compare(task) => task.run(),
        Task::Conformance(task) => task.run(),
        Task::Python(task) => task.run(),
        Task::Decode(task) => task.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
