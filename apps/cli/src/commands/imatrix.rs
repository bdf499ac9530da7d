//! `kvern imatrix`: which of a model's weights count most on a text.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_text::EncodeOptions;
use kvern_tools::imatrix::Imatrix;
use kvern_tools::perplexity;

use crate::flags::values::{Limit, positive, positive_limit};
use crate::flags::{ComputeFlags, ModelFlags};
use crate::outcome::{Failure, Result, print};
use crate::output_files::{lacks_folder, spare_inputs};
use crate::{input, progress};

const EXAMPLE: &str = "Example:
  kvern imatrix model-F16.gguf -f sample.txt -o imatrix.gguf";

/// Collect an importance matrix for kvern quantize
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Collect {
    #[command(flatten)]
    model: ModelFlags,
    /// The text, in UTF-8 or UTF-16; - is standard input
    #[arg(short, long, value_name = "FILE", help_heading = "Collecting")]
    file: PathBuf,
    /// The GGUF file to write
    #[arg(short, long, alias = "output-file", value_name = "FILE", default_value = "imatrix.gguf")]
    #[arg(help_heading = "Collecting")]
    output: PathBuf,
    /// Tokens in a chunk
    #[arg(short, long, value_name = "N", value_parser = positive, default_value_t = 512)]
    #[arg(help_heading = "Collecting")]
    ctx_size: usize,
    /// The most chunks to read; -1 is all
    #[arg(long, value_name = "N", value_parser = positive_limit, default_value = "-1", help_heading = "Collecting")]
    chunks: Limit,
    /// Read control tokens in the text as such
    #[arg(long, help_heading = "Collecting")]
    parse_special: bool,
    // kvern always measures the head, and never the perplexity.
    #[arg(long, alias = "no-ppl", hide = true)]
    process_output: bool,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Collect {
    pub fn run(&self) -> Result {
        // Collecting can take hours, which a mistyped name should not waste.
        if self.output.is_dir() || lacks_folder(&self.output) {
            return Err(Failure::Usage(format!("{} is no place for a file", self.output.display())));
        }
        let backend = self.compute.backend()?;
        let text = input::as_prompt(&input::read_file(&self.file)?);
        let model = self.model.open(&self.compute.rope())?;
        let (models, adapters) = (self.model.paths()?, self.model.adapters.paths());
        spare_inputs(&self.output, models.iter().chain(&adapters).chain([&self.file]))?;
        let options = EncodeOptions { add_bos: true, parse_special: self.parse_special };
        let tokens = model.tokenizer().encode(&text, options);
        let mut chunks = perplexity::cut(model.tokenizer(), &tokens, self.ctx_size)?;
        chunks.truncate(self.chunks.0.unwrap_or(usize::MAX));

        let bar = progress::counting("Collecting", chunks.len(), "chunks");
        let mut imatrix =
            Imatrix::collect(&model, &*backend, self.compute.options(), &chunks, || bar.inc(1))?;
        drop(bar);
        if let (idle @ 1.., all) = imatrix.idle_experts() {
            log::warn!(
                "{idle} of {all} experts' matrices saw no token; a longer, more varied text would help"
            );
        }
        imatrix.datasets.push(self.file.display().to_string());
        imatrix.write(&self.output)?;
        let (file, weights, chunks) = (self.output.display(), imatrix.weights(), chunks.len());
        print(&format!("{file}: {weights} tensors, from {chunks} chunks of {} tokens\n", self.ctx_size))
    }
}
