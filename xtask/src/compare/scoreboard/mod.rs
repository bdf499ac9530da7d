//! `cargo xtask scoreboard`: kvern, llama.cpp, ik_llama.cpp and the processor's ceilings, as a table and a chart.

mod ceiling;
mod chart;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::rates::parse_either;
use super::report::{Side, Spread};
use super::{shell, take_turns};
use crate::Result;
use crate::workspace::Binary;
use ceiling::{Peaks, Work};

const EXAMPLE: &str = "Example:
  cargo xtask scoreboard 1B-Q4_K_M.gguf --batched 1B-Q4_K_M.gguf --long 1B-Q4_K_M.gguf \\
      --llama 'python3 xtask/tools/peer_bench.py' --ik ik_llama.cpp/build/bin/llama-bench --chart speed.svg";

const LONG_PROMPT: u32 = 8192;
/// A long prompt takes minutes.
const LONG_ROUNDS: u16 = 3;
const SEQUENCES: u32 = 8;

/// Time kvern beside both peers at their best settings, and beside the processor's ceilings
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Scoreboard {
    /// GGUF files, which are named by their stems
    models: Vec<PathBuf>,
    /// A file to time on a prompt of 8,192 tokens, beside ik_llama.cpp with -rtr 1, for at most 3 rounds
    #[arg(long, value_name = "MODEL")]
    long: Option<PathBuf>,
    /// A file of which kvern and llama.cpp decode 8 sequences at once
    #[arg(long, value_name = "MODEL")]
    batched: Option<PathBuf>,
    /// A file to decode with --no-repack, beside ik_llama.cpp without -rtr
    #[arg(long, value_name = "MODEL")]
    mapped: Option<PathBuf>,
    /// llama.cpp, as a shell command that takes llama-bench's flags, and -npl for --batched
    #[arg(long, value_name = "COMMAND")]
    llama: String,
    /// ik_llama.cpp's, which runs with and without -rtr 1
    #[arg(long, value_name = "COMMAND")]
    ik: String,
    /// Another build of kvern, the ratios to which follow the table
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Where to write the chart, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
    /// Turns for each program
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Tokens in the prompt
    #[arg(short, default_value_t = 512)]
    prompt: u32,
    /// Tokens to decode
    #[arg(short = 'n', default_value_t = 128)]
    generate: u32,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Trial {
    Plain,
    Long,
    Batched,
    Mapped,
}

const LLAMA: &str = "llama.cpp";
const IK: &str = "ik";
const IK_REPACKED: &str = "ik -rtr 1";

impl Trial {
    fn peers(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &[LLAMA, IK, IK_REPACKED],
            Self::Long => &[IK_REPACKED],
            Self::Batched => &[LLAMA],
            Self::Mapped => &[IK],
        }
    }

    fn label(self, test: &str) -> String {
        match self {
            Self::Plain | Self::Long => test.into(),
            Self::Batched => format!("{test}, {SEQUENCES} sequences"),
            Self::Mapped => format!("{test}, --no-repack"),
        }
    }
}

/// One test of one model.
struct Row {
    model: String,
    test: String,
    /// The median rates of kvern, llama.cpp and ik_llama.cpp, and then the ceiling.
    rates: [Option<f64>; 4],
    /// Of kvern to the faster peer.
    ratio: Spread,
    to_baseline: Option<Spread>,
}

impl Scoreboard {
    pub fn run(&self) -> Result {
        let (binary, mut rows) = (self.binary.build()?, Vec::new());
        let trials = (self.models.iter().map(|model| (model, Trial::Plain)))
            .chain(self.long.iter().map(|model| (model, Trial::Long)))
            .chain(self.batched.iter().map(|model| (model, Trial::Batched)))
            .chain(self.mapped.iter().map(|model| (model, Trial::Mapped)));
        for (model, trial) in trials {
            rows.extend(self.measure(&binary, model, trial)?);
        }
        print!("{}", table(&rows)?);
        for Row { model, test, to_baseline, .. } in &rows {
            to_baseline.iter().for_each(|ratio| println!("{model}, {test}: {ratio:.2} times the baseline"));
        }
        Ok(self.chart.iter().try_for_each(|path| fs::write(path, chart::draw(&rows)))?)
    }

    fn measure(&self, binary: &Path, model: &Path, trial: Trial) -> Result<Vec<Row>> {
        let (prompt, generate, sequences) = match trial {
            Trial::Plain => (self.prompt, self.generate, 1),
            Trial::Long => (LONG_PROMPT, 0, 1),
            Trial::Batched => (0, self.generate, SEQUENCES),
            Trial::Mapped => (0, self.generate, 1),
        };
        let bench = |mut command: Command, own_flags: &str| {
            let flags = format!("{own_flags} -o json -r 1 -t {} -p {prompt} -n {generate}", self.threads);
            command.args(flags.split_whitespace()).arg("-m").arg(model);
            if sequences > 1 {
                command.args(["-npl", &sequences.to_string()]);
            }
            command
        };
        let kvern = |binary| {
            bench(Command::new(binary), if trial == Trial::Mapped { "bench --no-repack" } else { "bench" })
        };
        let peer = |name| match name {
            LLAMA => bench(shell(name, &self.llama), "-fa 1"),
            IK => bench(shell(name, &self.ik), "-rtr 0"),
            _ => bench(shell(name, &self.ik), "-rtr 1"),
        };
        let mut peaks = Command::new(binary);
        peaks.args(["devices", "--perf", "-t", &self.threads.to_string()]);

        let mut programs = vec![("peaks", peaks), ("kvern", kvern(binary))];
        programs.extend(trial.peers().iter().map(|&name| (name, peer(name))));
        programs.extend(self.baseline.as_deref().map(|baseline| ("baseline", kvern(baseline))));
        let rounds = if trial == Trial::Long { self.rounds.min(LONG_ROUNDS) } else { self.rounds };
        let mut sides = take_turns(programs, rounds, parse_either)?;
        let baseline = sides.pop_if(|_| self.baseline.is_some());
        let [machine, ours, peers @ ..] = &sides[..] else { unreachable!("two come before the peers") };

        let work = Work::of(binary, model)?;
        let name = model.file_stem().unwrap_or_default().to_string_lossy().replacen('-', " ", 1);
        let measured = |test: &String| {
            let mut row = Row::new(&name, test, ours, peers, baseline.as_ref())?;
            let peaks = Peaks::of(machine)?;
            row.rates[3] = Some(match test.starts_with("pp") {
                true => work.prefill_ceiling(&peaks, prompt),
                false => work.decode_ceiling(&peaks, sequences),
            });
            Ok(Row { test: trial.label(test), ..row })
        };
        ours.rounds[0].keys().map(measured).collect()
    }
}

impl Row {
    /// Of each peer's settings, the one with the best median counts.
    fn new(
        model: &str,
        test: &String,
        kvern: &Side<String>,
        peers: &[Side<String>],
        baseline: Option<&Side<String>>,
    ) -> Result<Self> {
        let median = |samples: &Vec<f64>| Spread::of(samples.clone()).median;
        let best = |names: &[&str]| -> Result<Option<Vec<f64>>> {
            let named = peers.iter().filter(|peer| names.contains(&&*peer.name));
            let samples = named.map(|peer| peer.rates(test)).collect::<Result<Vec<_>>>()?;
            Ok(samples.into_iter().max_by(|a, b| median(a).total_cmp(&median(b))))
        };
        let ours = kvern.rates(test)?;
        let ratio_to = |theirs: Vec<f64>| {
            Spread::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect())
        };
        let [llama, ik] = [best(&[LLAMA])?, best(&[IK, IK_REPACKED])?].map(|best| best.as_ref().map(median));
        Ok(Self {
            model: model.into(),
            test: test.clone(),
            rates: [Some(median(&ours)), llama, ik, None],
            ratio: ratio_to(best(Trial::Plain.peers())?.ok_or("there is no peer")?),
            to_baseline: baseline.map(|baseline| baseline.rates(test)).transpose()?.map(ratio_to),
        })
    }
}

fn table(rows: &[Row]) -> Result<String> {
    let mut table =
        format!("| Model | Test | {} | Share of it | Ratio to the faster peer |\n", chart::NAMES.join(" | "));
    table += "|---|---|--:|--:|--:|--:|--:|---|\n";
    for Row { model, test, rates, ratio, .. } in rows {
        let share = rates[0]
            .zip(rates[3])
            .map_or("–".into(), |(ours, most)| format!("{:.0}%", 100.0 * ours / most));
        let rates = rates.map(|rate| rate.map_or("–".into(), figure));
        writeln!(table, "| {model} | {test} | {} | {share} | {ratio:.2} |", rates.join(" | "))?;
    }
    Ok(table)
}

fn figure(rate: f64) -> String {
    format!("{rate:.*}", usize::from(rate < 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_to_the_peer_and_setting_with_the_best_median() {
        let side = |name: &str, rates: [f64; 3]| Side {
            name: name.into(),
            rounds: rates.map(|rate| [("tg128".into(), rate)].into()).into(),
        };
        let peers = [
            side(LLAMA, [10.0, 20.0, 99.0]),
            side(IK, [30.0, 30.0, 30.0]),
            side(IK_REPACKED, [20.0, 40.0, 50.0]),
        ];
        let (kvern, baseline) = (side("kvern", [60.0, 80.0, 100.0]), side("baseline", [60.0, 64.0, 50.0]));
        let rows = [Row::new("1B Q4_0", &"tg128".into(), &kvern, &peers, Some(&baseline)).unwrap()];
        let line = "| 1B Q4_0 | tg128 | 80.0 | 20.0 | 40.0 | – | – | 2.00 (2.00–3.00) |";
        assert_eq!(table(&rows).unwrap().lines().nth(2), Some(line));
        assert_eq!(rows[0].to_baseline.as_ref().unwrap().median, 1.25);
        assert_eq!(chart::draw(&rows).matches("<title>").count(), 3);
    }
}
