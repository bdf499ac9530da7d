//! `cargo xtask draft-cost`: the time of a step that checks an MTP head's drafts, the head's own work included, in
//! plain steps.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::drafts::decoding_rate;
use super::report::Spread;
use crate::Result;
use crate::workspace::Binary;

const EXAMPLE: &str = "Example:
  cargo xtask python xtask/tools/synth_qwen.py qwen35-4b mtp.gguf
  cargo xtask draft-cost mtp.gguf";

/// Time steps with drafts and without in turns, on a model whose head is always right
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct DraftCost {
    /// The model
    model: PathBuf,
    #[command(flatten)]
    binary: Binary,
    /// Drafted tokens in each step
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=7))]
    drafts: u32,
    /// Steps in each turn
    #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u32).range(1..=4096))]
    steps: u32,
    /// Turns for each setting
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
    /// More flags for `kvern run`
    #[arg(last = true)]
    flags: Vec<String>,
}

impl DraftCost {
    pub fn run(&self) -> Result {
        let binary = self.binary.build()?;
        let (mut plain, mut drafting) = (Vec::new(), Vec::new());
        for round in 0..usize::from(self.rounds) {
            let mut turns = [(0, &mut plain), (self.drafts, &mut drafting)];
            turns.rotate_left(round % 2);
            for (drafts, times) in turns {
                times.push(self.step_milliseconds(&binary, drafts)?);
            }
        }
        let ratios = drafting.iter().zip(&plain).map(|(drafting, plain)| drafting / plain).collect();
        let [plain, drafting, ratio] = [plain, drafting, ratios].map(Spread::of);
        println!("| drafts | a plain step, ms | a step with drafts, ms | ratio |\n|---|---|---|---|");
        println!("| {} | {plain:.1} | {drafting:.1} | {ratio:.2} |", self.drafts);
        println!("\nMedian (range) of {} rounds.", self.rounds);
        Ok(())
    }

    fn step_milliseconds(&self, binary: &Path, drafts: u32) -> Result<f64> {
        // The prompt's step gives the first token.
        let (tokens, drafted) = (1 + self.steps * (1 + drafts), self.steps * drafts);
        let mut run = Command::new(binary);
        run.arg("run").arg(&self.model).args([
            "--no-stdin",
            "--raw",
            "-p",
            "x",
            "--temp",
            "0",
            "--ignore-eos",
            "--spec-type",
            "draft-mtp",
        ]);
        for (flag, number) in [("-n", tokens), ("--draft-max", drafts), ("-t", self.threads)] {
            run.args([flag, &number.to_string()]);
        }
        let output = run.args(&self.flags).output()?;
        let report = String::from_utf8(output.stderr)?;
        eprint!("{report}");
        if !output.status.success() {
            return Err(format!("kvern ended with {}", output.status).into());
        }
        if drafts > 0 && !report.contains(&format!("drafts: {drafted} of {drafted} accepted")) {
            return Err(format!("not every step had {drafts} drafts that were accepted").into());
        }
        Ok(1e3 * f64::from(1 + drafts) / decoding_rate(&report).ok_or("kvern gave no rate")?)
    }
}
