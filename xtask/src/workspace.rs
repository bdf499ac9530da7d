//! Where things are, and how to run the programs that the tasks need.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

/// This crate's folder.
pub fn xtask() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The workspace's folder.
pub fn root() -> &'static Path {
    xtask().parent().expect("xtask is in the workspace")
}

/// Cargo's target folder, wherever it is set to be: this program is `debug/xtask` in it.
pub fn target() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or("xtask is not in a target folder")?.into())
}

/// The platform that the compiler runs on, such as `x86_64-unknown-linux-gnu`.
pub fn host() -> Result<String> {
    Ok(output(Command::new("rustc").args(["--print", "host-tuple"]))?.trim().into())
}

/// The `kvern` under test.
#[derive(clap::Args)]
pub struct Binary {
    /// Use this binary, and do not build the release one
    #[arg(long, value_name = "PATH")]
    kvern: Option<PathBuf>,
}

impl Binary {
    pub fn build(&self) -> Result<PathBuf> {
        if let Some(path) = &self.kvern {
            return Ok(std::path::absolute(path)?);
        }
        run(Command::new("cargo")
            .args(["build", "--release", "--package", "kvern-cli"])
            .current_dir(xtask()))?;
        Ok(target()?.join("release/kvern"))
    }
}

/// Runs a command that must succeed, and lets it print.
pub fn run(command: &mut Command) -> Result {
    output(command.stdout(Stdio::inherit()).stderr(Stdio::inherit())).map(drop)
}

/// The standard output of a command that must succeed. Its messages are shown only if it fails.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    // Build scripts watch what Cargo says of this crate, so passing that on would rebuild their crates.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    let output = command.output().map_err(|error| format!("cannot start {program}: {error}"))?;
    if !output.status.success() {
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        let arguments: String = command.get_args().map(|word| format!(" {}", word.display())).collect();
        return Err(format!("{program}{arguments} ended with {}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
