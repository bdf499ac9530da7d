//! Developer commands, run as `cargo xtask`.

#![forbid(unsafe_code)]

mod compare;
mod conda;
mod decode;
mod dist;
mod fuzz;
mod hardware_report;
mod judges;
mod library;
mod soak;
mod surface;
mod toolchain;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Developer commands for kvern
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Compare(compare::Compare),
    CompareDisk(compare::CompareDisk),
    CompareFinetune(compare::CompareFinetune),
    ComparePython(compare::ComparePython),
    CompareDrafts(compare::CompareDrafts),
    DraftCost(compare::DraftCost),
    Scoreboard(compare::Scoreboard),
    CompareServer(compare::CompareServer),
    CompareTorch(compare::CompareTorch),
    Conformance(judges::Conformance),
    HardwareReport(hardware_report::HardwareReport),
    Soak(soak::Soak),
    Fuzz(fuzz::Fuzz),
    Library(library::Library),
    Dist(dist::Dist),
    Surface(surface::Surface),
    Python(judges::Python),
    Sanitize(toolchain::Sanitize),
    Cross(toolchain::Cross),
    Arm(toolchain::Arm),
    Decode(decode::Decode),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Compare(task) => task.run(),
        Task::CompareDisk(task) => task.run(),
        Task::CompareFinetune(task) => task.run(),
        Task::ComparePython(task) => task.run(),
        Task::CompareDrafts(task) => task.run(),
        Task::DraftCost(task) => task.run(),
        Task::Scoreboard(task) => task.run(),
        Task::CompareServer(task) => task.run(),
        Task::CompareTorch(task) => task.run(),
        Task::Conformance(task) => task.run(),
        Task::HardwareReport(task) => task.run(),
        Task::Soak(task) => task.run(),
        Task::Fuzz(task) => task.run(),
        Task::Library(task) => task.run(),
        Task::Dist(task) => task.run(),
        Task::Surface(task) => task.run(),
        Task::Python(task) => task.run(),
        Task::Sanitize(task) => task.run(),
        Task::Cross(task) => task.run(),
        Task::Arm(task) => task.run(),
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
