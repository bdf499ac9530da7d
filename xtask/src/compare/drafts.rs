//! `cargo xtask compare-drafts`: decoding with drafts as a ratio to decoding without, on a text that copies and one
//! that is free.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use clap::Args;

use super::report::{self, Side};
use crate::Result;
use crate::workspace::{Binary, root};

/// Time greedy answers with and without drafts in turns, and check that they are the same
#[derive(Args)]
#[command(after_help = "Example:\n  cargo xtask compare-drafts model.gguf -- -md small.gguf")]
pub struct CompareDrafts {
    /// The model
    model: PathBuf,
    #[command(flatten)]
    binary: Binary,
    /// Turns for each setting
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
    /// Flags that choose other drafts than the default ones
    #[arg(last = true)]
    drafting: Vec<String>,
}

impl CompareDrafts {
    pub fn run(&self) -> Result {
        let (binary, mut sides) = (self.binary.build()?, ["drafts", "no drafts"].map(Side::new));
        let copying =
            format!("Repeat this text exactly:\n\n{}", fs::read_to_string(root().join("LICENSE-MIT"))?);
        let tasks = [("copying", &*copying), ("free prose", "Write a story about a lighthouse keeper.")];
        for round in 0..usize::from(self.rounds) {
            sides.iter_mut().for_each(|side| side.rounds.push(Default::default()));
            for (task, prompt) in tasks {
                let mut answers = Vec::new();
                for index in [round % 2, 1 - round % 2] {
                    let mut run = Command::new(&binary);
                    run.arg("run").arg(&self.model).args([
                        "--no-stdin",
                        "--temp",
                        "0",
                        "-n",
                        "256",
                        "-p",
                        prompt,
                    ]);
                    run.args(["-t", &self.threads.to_string()]);
                    match index {
                        0 => run.args(&self.drafting),
                        _ => run.args(["--spec-type", "none"]),
                    };
                    let output = run.output()?;
                    let report = String::from_utf8_lossy(&output.stderr);
                    eprint!("{task}: {report}");
                    sides[index].rounds[round]
                        .insert(task, decoding_rate(&report).ok_or("kvern gave no rate")?);
                    answers.push(output.stdout);
                }
                if answers[0] != answers[1] {
                    return Err(format!("drafts changed the answer for {task}").into());
                }
            }
        }
        print!("{}", report::table(&sides[0], &sides[1..])?);
        Ok(())
    }
}

/// Reads it from a line such as `[prompt: 9 tokens, 80.0/s; answer: 5 tokens, 20.0/s]`.
pub(super) fn decoding_rate(report: &str) -> Option<f64> {
    report.split_once("answer: ")?.1.split_once(", ")?.1.split_once("/s")?.0.parse().ok()
}
