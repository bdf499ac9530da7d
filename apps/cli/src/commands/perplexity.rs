//! `kvern perplexity`: how well a model predicts a text.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_engine::{Engine, Options};
use kvern_models::Model;
use kvern_plan::Profile;
use kvern_tools::perplexity::{self, Estimate};

use crate::flags::values::{Limit, count, positive_limit};
use crate::flags::{ComputeFlags, ModelFlags, ProfileFlag};
use crate::outcome::{Failure, Result, print};
use crate::{input, progress};

const EXAMPLE: &str = "Example:
  kvern perplexity model-Q4_K_M.gguf -f book.txt --chunks 4 --reference model-F16.gguf";

/// Rows of logits in a step. More would save no time, and a row can take 1 MiB.
const OUTPUTS: usize = 256;

/// Score the second half of each chunk of a text, as llama-perplexity does
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Perplexity {
    #[command(flatten)]
    model: ModelFlags,
    /// The text, in UTF-8 or UTF-16; - is standard input
    #[arg(short, long, value_name = "FILE", help_heading = "Scoring")]
    file: PathBuf,
    /// Tokens in a chunk; 0 is the model's own limit
    #[arg(short, long, value_name = "N", value_parser = count, default_value_t = 512)]
    #[arg(help_heading = "Scoring")]
    ctx_size: usize,
    /// The most chunks to score; -1 is all
    #[arg(long, value_name = "N", value_parser = positive_limit, default_value = "-1", help_heading = "Scoring")]
    chunks: Limit,
    /// Also give the mean KL divergence from this model
    #[arg(long, value_name = "MODEL", help_heading = "Scoring")]
    reference: Option<PathBuf>,
    #[command(flatten)]
    compute: ComputeFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

impl Perplexity {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.score(profile))
    }

    fn score(&self, profile: Option<Profile>) -> Result {
        let backend = self.compute.backend()?;
        let text = input::as_prompt(&input::read_file(&self.file)?);
        let model = self.model.open(&self.compute.rope())?;
        let context = if self.ctx_size == 0 { model.config().context_length } else { self.ctx_size };
        let chunks_of = |model: &Model| -> Result<_> {
            let mut chunks = perplexity::chunks(model.tokenizer(), &text, context)?;
            chunks.truncate(self.chunks.0.unwrap_or(usize::MAX));
            Ok(chunks)
        };
        let chunks = chunks_of(&model)?;

        let options = Options { context: Some(context), outputs: OUTPUTS, profile, ..self.compute.options() };
        let mut reference = None;
        if let Some(name) = &self.reference {
            let other = self.model.open_other(name.clone(), &self.compute.rope())?;
            if chunks_of(&other)? != chunks {
                return Err(Failure::Failed("the reference model tokenizes the text differently".into()));
            }
            reference = Some(Engine::new(&other, &*backend, &options)?);
        }
        let mut engine = Engine::new(&model, &*backend, &options)?;

        let bar = progress::counting("Scoring", chunks.len(), "chunks");
        let score = perplexity::score(&mut engine, reference.as_mut(), &chunks, |score| {
            bar.inc(1);
            bar.set_message(format!("PPL {:.4}", score.perplexity().value));
            log::debug!("[{}] {}", bar.position(), bar.message());
        })?;
        drop(bar);
        print(&format!("Chunks: {} of {context} tokens\n", chunks.len()))?;
        if let Some(Estimate { value, error }) = score.divergence() {
            print(&format!("Mean KLD: {value:.6} +/- {error:.6}\n"))?;
        }
        let Estimate { value, error } = score.perplexity();
        print(&format!("Final estimate: PPL = {value:.4} +/- {error:.5}\n"))
    }
}
