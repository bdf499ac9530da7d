//! `cargo xtask scoreboard`: kvern, llama.cpp, ik_llama.cpp and the processor's ceilings, as a table and a chart.

mod ceiling;
mod chart;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::rates::{Rates, Test, parse_either};
use super::report::{Side, Spread};
use super::{shell, take_turns};
use crate::Result;
use crate::workspace::Binary;
use ceiling::Work;

const EXAMPLE: &str = "Example:
  cargo xtask scoreboard 1B-Q4_K_M.gguf --batched 1B-Q4_K_M.gguf --deep SmolLM2-Q8_0.gguf \\
      --llama 'python3 xtask/tools/peer_bench.py' --ik ik_llama.cpp/build/bin/llama-bench --chart speed.svg";

const PROMPT: u32 = 512;
const GENERATE: u32 = 128;
const DEPTH: u32 = 4096;
const SEQUENCES: u32 = 8;

/// Time kvern beside both peers at their best settings, and beside the processor's ceilings
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Scoreboard {
    /// GGUF files, which are named by their stems
    models: Vec<PathBuf>,
    /// A file to time after 4,096 tokens
    #[arg(long, value_name = "MODEL")]
    deep: Option<PathBuf>,
    /// A file of which kvern and llama.cpp decode 8 sequences at once
    #[arg(long, value_name = "MODEL")]
    batched: Option<PathBuf>,
    /// llama.cpp, as a shell command that takes llama-bench's flags, and -npl for --batched
    #[arg(long, value_name = "COMMAND")]
    llama: String,
    /// ik_llama.cpp's, which runs with and without -rtr 1
    #[arg(long, value_name = "COMMAND")]
    ik: String,
    /// Where to write the chart, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
    /// Turns for each program
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Trial {
    Plain,
    Deep,
    Batched,
}

/// One test of one model.
struct Row {
    model: String,
    test: String,
    /// The median rates of kvern, llama.cpp and ik_llama.cpp, and then the ceiling.
    rates: [Option<f64>; 4],
    /// Of kvern to the faster peer.
    ratio: Spread,
}

impl Scoreboard {
    pub fn run(&self) -> Result {
        let (binary, mut rows) = (self.binary.build()?, Vec::new());
        let trials = (self.models.iter().map(|model| (model, Trial::Plain)))
            .chain(self.deep.iter().map(|model| (model, Trial::Deep)))
            .chain(self.batched.iter().map(|model| (model, Trial::Batched)));
        for (model, trial) in trials {
            rows.extend(self.measure(&binary, model, trial)?);
        }
        print!("{}", table(&rows)?);
        Ok(self.chart.iter().try_for_each(|path| fs::write(path, chart::draw(&rows)))?)
    }

    fn measure(&self, binary: &Path, model: &Path, trial: Trial) -> Result<Vec<Row>> {
        let threads = self.threads.to_string();
        let bench = |mut command: Command, flags: &str| {
            command
                .arg("-m")
                .arg(model)
                .args(["-o", "json", "-r", "1", "-t", &threads])
                .args(flags.split(' '));
            command
        };
        let kvern = |arguments: &[&str]| {
            let mut command = Command::new(binary);
            command.args(arguments);
            command
        };
        let usual = format!("-p {PROMPT} -n {GENERATE}");
        let [ours, llamas, iks] = match trial {
            Trial::Plain => [usual.clone(), usual.clone(), usual],
            Trial::Deep => [
                format!("{usual} -d {DEPTH}"),
                format!("{usual} -d {DEPTH}"),
                format!("-p {DEPTH},{} -n 0 -gp {DEPTH},{GENERATE}", DEPTH + PROMPT),
            ],
            Trial::Batched => {
                let batched = format!("-p 0 -n {GENERATE} -npl {SEQUENCES}");
                [batched.clone(), batched, String::new()]
            }
        };
        let mut programs = vec![
            ("ceilings", kvern(&["devices", "--perf", "-t", &threads])),
            ("kvern", bench(kvern(&["bench"]), &ours)),
            ("llama.cpp", bench(shell("llama.cpp", &self.llama), &format!("{llamas} -fa 1"))),
        ];
        for (name, repack) in [("ik", 0), ("ik -rtr 1", 1)].into_iter().filter(|_| trial != Trial::Batched) {
            programs.push((name, bench(shell(name, &self.ik), &format!("{iks} -rtr {repack}"))));
        }
        let sides = take_turns(programs, self.rounds, |output| parse_either(output, at_depth))?;
        let (work, name) =
            (Work::of(binary, model)?, model.file_stem().unwrap_or_default().to_string_lossy());
        let mut rows = rows(&name, &sides[1..])?;
        for row in rows.iter_mut() {
            let (depth, sequences) = match trial {
                Trial::Plain => (0, 1),
                Trial::Deep => (DEPTH, 1),
                Trial::Batched => (0, SEQUENCES),
            };
            row.rates[3] = work.ceiling(&sides[0], row.test.starts_with("pp"), depth, sequences)?;
            if sequences > 1 {
                row.test = format!("{}, {sequences} sequences", row.test);
            }
        }
        Ok(rows)
    }
}

/// ik_llama.cpp has no `-d`. It times decoding after a prompt, and a prompt at depth is the difference of two.
fn at_depth(rates: Rates<Test>) -> Rates<Test> {
    let test = |n_depth, n_prompt, n_gen| Test { n_depth, n_gen, n_prompt };
    let seconds = |tokens: u32| Some(f64::from(tokens) / rates.get(&test(0, tokens, 0))?);
    let (Some(decoding), Some(long), Some(short)) =
        (rates.get(&test(0, DEPTH, GENERATE)), seconds(DEPTH + PROMPT), seconds(DEPTH))
    else {
        return rates;
    };
    // Noise can wipe out the difference. That round then goes to the peer.
    let prompt = f64::from(PROMPT) / (long - short).max(1e-3);
    [(test(DEPTH, PROMPT, 0), prompt), (test(DEPTH, 0, GENERATE), *decoding)].into()
}

/// `sides` are kvern, llama.cpp, and then each setting of ik_llama.cpp, of which the best median counts.
fn rows(model: &str, sides: &[Side<String>]) -> Result<Vec<Row>> {
    let row = |test: &String| {
        let samples = sides.iter().map(|side| side.rates(test)).collect::<Result<Vec<_>>>()?;
        let median = |samples: &Vec<f64>| Spread::of(samples.clone()).median;
        let best = |first: usize| samples[first..].iter().max_by(|a, b| median(a).total_cmp(&median(b)));
        let ratios =
            samples[0].iter().zip(best(1).ok_or("there is no peer")?).map(|(ours, theirs)| ours / theirs);
        let rates = [Some(&samples[0]), Some(&samples[1]), best(2), None].map(|samples| samples.map(median));
        Ok(Row {
            model: model.replacen('-', " ", 1),
            test: test.clone(),
            rates,
            ratio: Spread::of(ratios.collect()),
        })
    };
    sides[0].rounds[0].keys().map(row).collect()
}

fn table(rows: &[Row]) -> Result<String> {
    let mut table =
        format!("| Model | Test | {} | Share of it | Ratio to the faster peer |\n", chart::NAMES.join(" | "));
    table += "|---|---|--:|--:|--:|--:|--:|---|\n";
    for Row { model, test, rates, ratio } in rows {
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
        let side = |rates: [f64; 3]| Side {
            name: String::new(),
            rounds: rates.map(|rate| [("tg128".into(), rate)].into()).into(),
        };
        let sides =
            [[60.0, 80.0, 100.0], [10.0, 20.0, 99.0], [30.0, 30.0, 30.0], [20.0, 40.0, 50.0]].map(side);
        let rows = rows("1B-Q4_0", &sides).unwrap();
        let line = "| 1B Q4_0 | tg128 | 80.0 | 20.0 | 40.0 | – | – | 2.00 (2.00–3.00) |";
        assert_eq!(table(&rows).unwrap().lines().nth(2), Some(line));
        assert_eq!(chart::draw(&rows).matches("<title>").count(), 3);
    }

    #[test]
    fn a_prompt_at_depth_is_the_difference_of_two() {
        let output = r#"[{"n_prompt": 4096, "n_gen": 0, "avg_ts": 1024}, {"n_prompt": 4608, "n_gen": 0, "avg_ts": 768},
            {"n_prompt": 4096, "n_gen": 128, "avg_ts": 40}]"#;
        let expected = [("pp512 @ d4096".into(), 256.0), ("tg128 @ d4096".into(), 40.0)];
        assert_eq!(Vec::from_iter(parse_either(output, at_depth).unwrap()), expected);
    }
}
