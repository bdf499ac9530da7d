//! The outside judges: llama.cpp, transformers and the rest, installed in the target folder on first use.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use clap::Args;
use kvern_quant::DType;

use crate::Result;
use crate::workspace::{Binary, run, target, xtask};

/// conda-forge has llama.cpp's programs, and a PyTorch without gigabytes of CUDA.
const CONDA_PACKAGES: &[&str] = &["python=3.12", "pip", "pytorch-cpu=2.13", "llama.cpp=9222=cpu*"];

/// Judge the release binary by programs that this project did not write
///
/// Needs Linux, micromamba and the network. KVERN_TEST_DATA names the folder of test data.
#[derive(Args)]
pub struct Conformance {
    /// The checks to run, such as `accuracy` for xtask/conformance/test_accuracy.py [default: all]
    checks: Vec<String>,
    #[command(flatten)]
    binary: Binary,
    /// Arguments for pytest, such as `-k Q4_0`
    #[arg(last = true)]
    pytest: Vec<OsString>,
}

impl Conformance {
    pub fn run(&self) -> Result {
        let folder = xtask().join("conformance");
        let files: Vec<_> = self.checks.iter().map(|check| folder.join(format!("test_{check}.py"))).collect();
        if let Some(missing) = files.iter().find(|file| !file.exists()) {
            return Err(format!("there is no check {}", missing.display()).into());
        }
        let weight_types = DType::ALL.iter().filter(|&&dtype| dtype != DType::I32).map(|dtype| dtype.name());
        run(python()?
            .args(["-m", "pytest"])
            .args(if files.is_empty() { vec![folder] } else { files })
            .args(&self.pytest)
            .env("KVERN_BINARY", self.binary.build()?)
            .env("KVERN_XTASK", env::current_exe()?)
            .env("KVERN_WEIGHT_TYPES", weight_types.collect::<Vec<_>>().join(" ")))
    }
}

/// Run the judges' Python, which has what the scripts in xtask/tools need, and ruff and mypy
#[derive(Args)]
pub struct Python {
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Python {
    pub fn run(&self) -> Result {
        run(python()?.args(&self.arguments))
    }
}

fn python() -> Result<Command> {
    Ok(Command::new(install()?.join("bin/python")))
}

/// Makes the environment, unless it was finished from the same lists of packages.
fn install() -> Result<PathBuf> {
    let prefix = target()?.join("judges");
    let requirements = xtask().join("requirements.txt");
    let wanted = format!("{CONDA_PACKAGES:?}\n{}", fs::read_to_string(&requirements)?);
    let receipt = prefix.join("installed.txt");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == wanted) {
        return Ok(prefix);
    }
    eprintln!("Installing the judges in {} with micromamba", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    run(Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(CONDA_PACKAGES))?;
    run(Command::new(prefix.join("bin/python"))
        .args(["-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore", "-r"])
        .arg(requirements))?;
    fs::write(receipt, wanted)?;
    Ok(prefix)
}
