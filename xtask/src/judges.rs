//! The outside judges: llama.cpp, transformers and the rest, installed in the target folder on first use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use clap::Args;
use kvern_quant::DType;

use crate::workspace::{Binary, run, xtask};
use crate::{Result, conda};

/// conda-forge has llama.cpp's programs, and a PyTorch without gigabytes of CUDA.
const CONDA_PACKAGES: &[&str] =
    &["python=3.12", "pip", "pytorch-cpu=2.13", "torchvision=0.28=cpu*", "llama.cpp=9222=cpu*"];

/// A current software adapter, which has cooperative matrices, and what checks the calls to it.
const VULKAN_PACKAGES: &[&str] = &["mesa-lavapipe=26.2", "vulkan-validation-layers", "libvulkan-loader"];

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

pub fn python() -> Result<Command> {
    let mut command = Command::new(install()?.join("bin/python"));
    command.env("KVERN_XTASK", env::current_exe()?);
    command.env("KVERN_LAVAPIPE", conda::environment("lavapipe", VULKAN_PACKAGES, "", |_| Ok(()))?);
    Ok(command)
}

/// A script in xtask/conformance that drives the binary `kvern`.
pub fn script(name: &str, kvern: &Path) -> Result<Command> {
    let mut command = python()?;
    command.arg(xtask().join(format!("conformance/{name}.py"))).env("KVERN_BINARY", kvern);
    Ok(command)
}

fn install() -> Result<PathBuf> {
    let requirements = xtask().join("requirements.txt");
    conda::environment("judges", CONDA_PACKAGES, &fs::read_to_string(&requirements)?, |prefix| {
        run(Command::new(prefix.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore", "-r"])
            .arg(requirements))
    })
}
