//! `cargo xtask compare-python`: what the Python module costs.

use std::path::PathBuf;

use clap::Args;

use crate::workspace::{Binary, root, run};
use crate::{Result, judges};

/// Install the wheel among the judges, and time it in turns with `kvern bench` and the server
#[derive(Args)]
pub struct ComparePython {
    /// A GGUF file with a chat template
    model: PathBuf,
    #[command(flatten)]
    binary: Binary,
}

impl ComparePython {
    pub fn run(&self) -> Result {
        let install = ["-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps"];
        run(judges::python()?.args(install).arg(root()))?;
        run(judges::script("python_rates", &self.binary.build()?)?.arg(&self.model))
    }
}
