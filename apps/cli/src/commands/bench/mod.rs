//! `kvern bench`: tokens a second, for each combination of settings.

mod report;

use std::path::PathBuf;

use clap::Args;
use itertools::iproduct;
use kvern_base::log;
use kvern_devices::DeviceOptions;
use kvern_engine::{Engine, Options};
use kvern_plan::Profile;
use kvern_quant::DType;
use kvern_tools::bench::{self, Test};

use crate::flags::values::{List, cache_type, count, list, positive, positive_list, thread_list};
use crate::flags::{DeviceFlags, ModelFlags, ProfileFlag};
use crate::outcome::{Failure, Result, print};
use crate::progress;
use report::{Layout, Row};

const EXAMPLE: &str = "A setting takes a list such as 1,2,8 or a range such as 1-4, 0-512+128 or 1-16*2.

Example:
  kvern bench model.gguf -p 512 -n 128 -t 1,2 -o json";

/// Time prompts and decoding as llama-bench does
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Bench {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    tests: TestFlags,
    /// Threads [default: one for each core that the process may use]
    #[arg(short, long, value_name = "LIST", value_parser = thread_list, default_value = "-1")]
    #[arg(hide_default_value = true)]
    threads: Vec<List>,
    /// The most tokens in a step; -b can lower it [-ub]
    #[arg(long, alias = "ub", value_name = "LIST", value_parser = positive_list, default_value = "512")]
    ubatch_size: Vec<List>,
    #[arg(short, long, value_parser = positive_list, default_value = "2048", hide = true)]
    batch_size: Vec<List>,
    /// How keys are cached: f16, bf16, f32, q8_0 or q4_0 [-ctk]
    #[arg(long, alias = "ctk", value_name = "LIST", value_parser = cache_type, default_value = "f16")]
    #[arg(value_delimiter = ',')]
    cache_type_k: Vec<DType>,
    /// How values are cached [-ctv]
    #[arg(long, alias = "ctv", value_name = "LIST", value_parser = cache_type, default_value = "f16")]
    #[arg(value_delimiter = ',')]
    cache_type_v: Vec<DType>,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    profile: ProfileFlag,
    /// Timed runs of each test
    #[arg(short, long, value_name = "N", value_parser = positive, default_value_t = 5)]
    repetitions: usize,
    /// The layout
    #[arg(short, long, value_name = "FORMAT", default_value = "md")]
    output: Layout,
}

#[derive(Args)]
#[command(next_help_heading = "Tests")]
struct TestFlags {
    /// Tokens in a prompt; 0 skips that test
    #[arg(short = 'p', long, value_name = "LIST", value_parser = list, default_value = "512")]
    n_prompt: Vec<List>,
    /// Tokens to decode; 0 skips that test
    #[arg(short = 'n', long, value_name = "LIST", value_parser = list, default_value = "128")]
    n_gen: Vec<List>,
    /// Also time a prompt and decoding together [-pg]
    #[arg(long, value_name = "P,N", value_parser = pair)]
    pg: Vec<(usize, usize)>,
    /// Tokens in the context beforehand
    #[arg(short = 'd', long, value_name = "LIST", value_parser = list, default_value = "0")]
    n_depth: Vec<List>,
    /// Sequences at once; rates are their sum [-npl]
    #[arg(long, alias = "npl", value_name = "LIST", value_parser = positive_list, default_value = "1")]
    n_parallel: Vec<List>,
}

impl TestFlags {
    fn tests(&self) -> Vec<Test> {
        let prompts = each(&self.n_prompt).map(|prompt| (prompt, 0));
        let lengths = prompts.chain(each(&self.n_gen).map(|generate| (0, generate))).chain(self.pg.clone());
        iproduct!(each(&self.n_parallel), each(&self.n_depth), lengths.filter(|&lengths| lengths != (0, 0)))
            .map(|(sequences, depth, (prompt, generate))| Test { prompt, generate, depth, sequences })
            .collect()
    }
}

impl Bench {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.measure(profile))
    }

    fn measure(&self, profile: Option<Profile>) -> Result {
        let tests = self.tests.tests();
        if tests.is_empty() {
            return Err(Failure::Usage("there is nothing to time, as -p and -n are both 0".into()));
        }
        let mut devices = Vec::new();
        for threads in each(&self.threads) {
            let options = DeviceOptions::with_threads(Some(threads).filter(|&threads| threads > 0));
            devices.push((self.device.open(&options)?, options.thread_count()));
        }
        let open = |path: PathBuf| Ok((self.model.adapted(self.model.overrides.model(&path)?, None)?, path));
        let models = self.model.paths()?.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let chunks = iproduct!(each(&self.batch_size), each(&self.ubatch_size)).map(|(b, ub)| b.min(ub));
        let setups: Vec<_> =
            iproduct!(&models, chunks, &self.cache_type_k, &self.cache_type_v, &devices).collect();

        let bar = progress::counting("Loading", setups.len() * tests.len() * self.repetitions, "runs");
        let mut rows = Vec::new();
        for ((model, path), chunk, &key_type, &value_type, (backend, threads)) in setups {
            let options = bench::fit(
                Options { chunk, key_type, value_type, profile: profile.clone(), ..Options::default() },
                &tests,
            );
            let mut engine = Engine::new(model, &**backend, &options)?;
            for &test in &tests {
                bar.set_message(test.to_string());
                let rates = bench::measure(&mut engine, test, self.repetitions, || bar.inc(1))?;
                log::debug!("{test}: {:.2} tokens a second", rates.mean());
                rows.push(Row::new((model, path), (backend.name(), *threads), &options, test, &rates));
            }
        }
        drop(bar);
        print(&self.output.render(&rows)?)
    }
}

fn each(lists: &[List]) -> impl Iterator<Item = usize> + Clone {
    lists.iter().flat_map(|list| list.0.iter().copied())
}

fn pair(text: &str) -> std::result::Result<(usize, usize), String> {
    let (prompt, generate) = text.split_once(',').ok_or("expected two counts, such as 512,128")?;
    Ok((count(prompt)?, count(generate)?))
}
