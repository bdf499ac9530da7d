//! `cargo xtask compare-torch`: the tensor library's speed as a ratio to PyTorch's.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use clap::Args;

use super::rates::parse_lines;
use super::{report, take_turns};
use crate::workspace::{run, target, xtask};
use crate::{Result, judges};

/// Time f32 matmuls and the training of a classifier in turns with PyTorch, and print the ratios
#[derive(Args)]
pub struct CompareTorch {
    /// The folder with Fashion-MNIST's four files
    #[arg(default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// A Python that has PyTorch [default: the judges']
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Turns for each program
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
}

impl CompareTorch {
    pub fn run(&self) -> Result {
        run(Command::new("cargo")
            .args(["build", "--release", "--package", "kvern", "--examples"])
            .current_dir(xtask()))?;
        let (threads, saved) = (self.threads.to_string(), target()?.join("classifier.gguf"));
        let examples: [(&str, [&OsStr; 3]); 2] = [
            ("product_rate", [threads.as_ref(), "512".as_ref(), "2048".as_ref()]),
            ("fashion_mnist", [self.data.as_ref(), saved.as_ref(), threads.as_ref()]),
        ];
        for (example, arguments) in examples {
            let mut kvern = Command::new(target()?.join("release/examples").join(example));
            let mut torch =
                self.python.as_ref().map_or_else(judges::python, |path| Ok(Command::new(path)))?;
            kvern.args(arguments);
            torch.arg(xtask().join("tools/torch_bench.py")).arg(example).args(arguments);
            let sides = take_turns(vec![("kvern", kvern), ("PyTorch", torch)], self.rounds, parse_lines)?;
            println!("{}", report::table(&sides[0], &sides[1..])?);
        }
        Ok(())
    }
}
