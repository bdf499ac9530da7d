//! `cargo xtask compare`: kvern's speed as a ratio to its peers'.
//!
//! A machine's speed drifts by more than most margins. So the programs take turns, each ratio is taken
//! within one round, and the result is the median of those ratios.

mod disk;
mod draft_cost;
mod drafts;
mod finetune;
mod python;
mod rates;
mod report;
mod scoreboard;
mod server;
mod torch;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use crate::Result;
use crate::workspace::{Binary, output};
pub use disk::CompareDisk;
pub use draft_cost::DraftCost;
pub use drafts::CompareDrafts;
pub use finetune::CompareFinetune;
pub use python::ComparePython;
use rates::Rates;
use report::Side;
pub use scoreboard::Scoreboard;
pub use server::CompareServer;
pub use torch::CompareTorch;

const EXAMPLE: &str = "Example:
  cargo xtask compare model.gguf -t 2 --peer 'llama.cpp=python3 xtask/tools/peer_bench.py' \\
      --peer 'ik=ik_llama.cpp/build/bin/llama-bench -rtr 1'";

/// Time kvern and its peers in turns, and print the ratios
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Compare {
    /// The GGUF file
    model: PathBuf,
    /// A shell command that takes llama-bench's flags and prints its JSON; repeatable
    #[arg(long, value_name = "NAME=COMMAND", value_parser = peer, required = true)]
    peer: Vec<(String, String)>,
    /// What kvern runs instead, such as the same model as safetensors
    #[arg(long, value_name = "MODEL")]
    kvern_model: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
    /// Turns for each program; take 9 for a margin under 20%
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Tokens in the prompt; 0 skips that test
    #[arg(short, default_value_t = 512)]
    prompt: u32,
    /// Tokens to decode; 0 skips that test
    #[arg(short = 'n', default_value_t = 128)]
    generate: u32,
    /// Tokens in the context beforehand
    #[arg(short, default_value_t = 0)]
    depth: u32,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
    /// Timed runs of each test in a turn
    #[arg(short, default_value_t = 3)]
    repetitions: u32,
}

impl Compare {
    pub fn run(&self) -> Result {
        let mut kvern = Command::new(self.binary.build()?);
        kvern.arg("bench");
        self.add_flags(&mut kvern, self.kvern_model.as_ref().unwrap_or(&self.model));
        let mut programs = vec![("kvern", kvern)];
        for (name, script) in &self.peer {
            let mut shell = shell(name, script);
            self.add_flags(&mut shell, &self.model);
            programs.push((name, shell));
        }
        let sides = take_turns(programs, self.rounds, rates::parse)?;
        print!("{}", report::table(&sides[0], &sides[1..])?);
        Ok(())
    }

    fn add_flags(&self, command: &mut Command, model: &Path) {
        command.arg("-m").arg(model).args(["-o", "json"]);
        let counts =
            [("-p", self.prompt), ("-n", self.generate), ("-t", self.threads), ("-r", self.repetitions)];
        // Not every peer knows -d.
        for (flag, count) in counts.into_iter().chain((self.depth > 0).then_some(("-d", self.depth))) {
            command.args([flag, &count.to_string()]);
        }
    }
}

/// Runs each program once a round, and reads the rates that it prints.
fn take_turns<T: Display>(
    programs: Vec<(&str, Command)>,
    rounds: u16,
    parse: impl Fn(&str) -> Result<Rates<T>>,
) -> Result<Vec<Side<T>>> {
    let (mut sides, mut commands): (Vec<_>, Vec<_>) =
        programs.into_iter().map(|(name, command)| (Side::new(name), command)).unzip();
    for round in 0..usize::from(rounds) {
        // Each goes first in its turn, so that a steady drift favours none.
        for turn in 0..sides.len() {
            let index = (round + turn) % sides.len();
            let name = &sides[index].name;
            let rates = parse(&output(&mut commands[index])?).map_err(|error| format!("{name}: {error}"))?;
            let figures: Vec<_> = rates.iter().map(|(test, rate)| format!("{test} {rate:.2}")).collect();
            eprintln!("round {} of {rounds}, {name}: {}", round + 1, figures.join(", "));
            sides[index].rounds.push(rates);
        }
    }
    Ok(sides)
}

/// A peer's script, which gets the arguments that are added to this command.
fn shell(name: &str, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{script} "$@""#), name]);
    shell
}

fn peer(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, command) = text.split_once('=').ok_or("expected a name, = and a command")?;
    Ok((name.into(), command.into()))
}
