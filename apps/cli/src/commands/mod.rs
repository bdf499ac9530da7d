//! One module a command.

mod batch;
mod bench;
mod check;
mod completions;
mod convert;
mod devices;
mod downloads;
mod embed;
mod finetune;
mod imatrix;
mod inspect;
mod one_model;
mod perplexity;
mod quantize;
mod run;
mod serve;
mod tokenize;
mod transcribe;

use std::ffi::OsString;

use clap::Subcommand;

use crate::outcome::Result;

#[derive(Subcommand)]
pub enum Command {
    #[command(alias = "cli")]
    Run(Box<run::Run>),
    Serve(Box<serve::Serve>),
    Batch(Box<batch::Batch>),
    Transcribe(transcribe::Transcribe),
    #[command(alias = "ls")]
    List(downloads::List),
    Pull(downloads::Pull),
    #[command(name = "rm")]
    Remove(downloads::Remove),
    Bench(bench::Bench),
    Perplexity(perplexity::Perplexity),
    Tokenize(tokenize::Tokenize),
    Embed(embed::Embed),
    Inspect(inspect::Inspect),
    Convert(convert::Convert),
    Quantize(quantize::Quantize),
    Imatrix(imatrix::Collect),
    Finetune(Box<finetune::Finetune>),
    Devices(devices::Devices),
    Check(check::Check),
    Completions(completions::Completions),
}

impl Command {
    /// `words` is the command line, which a server parses again for each of its presets.
    pub fn run(self, words: &[OsString]) -> Result {
        match self {
            Self::Run(command) => command.run(),
            Self::Serve(command) => command.run(words),
            Self::Transcribe(command) => command.run(),
            Self::Batch(command) => command.run(),
            Self::List(command) => command.run(),
            Self::Pull(command) => command.run(),
            Self::Remove(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Perplexity(command) => command.run(),
            Self::Tokenize(command) => command.run(),
            Self::Embed(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Convert(command) => command.run(),
            Self::Quantize(command) => command.run(),
            Self::Imatrix(command) => command.run(),
            Self::Finetune(command) => command.run(),
            Self::Devices(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}
