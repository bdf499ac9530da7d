//! `cargo xtask compare-server`: the speed that clients see, as ratios.

use std::path::PathBuf;
use std::process::Command;

use clap::Args;

use super::rates::parse_either;
use super::{peer, report, shell, take_turns};
use crate::workspace::Binary;
use crate::{Result, judges};

const EXAMPLE: &str = "Example:
  cargo xtask compare-server model.gguf --peer 'llama.cpp=python3 xtask/tools/peer_bench.py'";

/// Time a server's clients in turns with `kvern bench` and its peers, and print the ratios
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct CompareServer {
    /// The GGUF file
    model: PathBuf,
    /// A shell command that takes llama-bench's flags and -npl, and prints its JSON; repeatable
    #[arg(long, value_name = "NAME=COMMAND", value_parser = peer, required = true)]
    peer: Vec<(String, String)>,
    #[command(flatten)]
    binary: Binary,
    /// Turns for each program; take 9 for a margin under 20%
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Threads
    #[arg(short, default_value_t = 2)]
    threads: u32,
}

impl CompareServer {
    pub fn run(&self) -> Result {
        let (binary, threads) = (self.binary.build()?, self.threads.to_string());
        let (mut clients, mut bench) = (judges::script("server_rates", &binary)?, Command::new(&binary));
        clients.arg(&self.model).arg(&threads);
        bench.arg("bench");
        let mut programs = vec![("kvern serve", clients), ("kvern bench", bench)];
        programs.extend(self.peer.iter().map(|(name, script)| (name.as_str(), shell(name, script))));
        for (_, command) in &mut programs[1..] {
            command.arg("-m").arg(&self.model);
            command.args(["-o", "json", "-p", "0", "-n", "128", "-r", "1", "-t", &threads]);
        }
        // The peers decode as many sequences as the server has clients.
        for (_, command) in &mut programs[2..] {
            command.args(["-npl", "8"]);
        }

        let sides = take_turns(programs, self.rounds, parse_either)?;
        let (server, bench, peers) = (&sides[0], &sides[1], &sides[2..]);
        let [decoding, one, eight, new, repeated] = &[
            "tg128",
            "1 client, tokens a second",
            "8 clients, tokens a second",
            "new prefix, prompt tokens a second",
            "repeated prefix, prompt tokens a second",
        ]
        .map(String::from);
        let pairs = (peers.iter().map(|peer| [(server, eight), (peer, decoding)]))
            .chain([[(server, one), (bench, decoding)], [(server, repeated), (server, new)]]);
        print!("{}", report::table_of(pairs, server.rounds.len())?);
        Ok(())
    }
}
