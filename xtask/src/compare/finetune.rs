//! `cargo xtask compare-finetune`: training beside PEFT.

use clap::Args;

use crate::workspace::{Binary, run};
use crate::{Result, judges};

/// Time `kvern finetune` and PEFT on PyTorch in turns, on SmolLM2-360M, and compare their peak memory
#[derive(Args)]
pub struct CompareFinetune {
    #[command(flatten)]
    binary: Binary,
}

impl CompareFinetune {
    pub fn run(&self) -> Result {
        run(&mut judges::script("finetune_rates", &self.binary.build()?)?)
    }
}
