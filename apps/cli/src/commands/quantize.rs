//! `kvern quantize`: a smaller file of the same model.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use kvern_quant::DType;
use kvern_store::{Hub, Source};
use kvern_tools::imatrix::Imatrix;
use kvern_tools::quantize::{self, Mix, Request};

use crate::flags::values::{Limit, threads};
use crate::flags::{AdapterFlags, ModelFlags, OverrideFlag, ThreadsFlag};
use crate::outcome::Result;
use crate::output_files::{WriteFlags, model_name, spare_inputs};

const EXAMPLE: &str = "Example:
  kvern quantize model-F16.gguf model-Q4_K_M.gguf Q4_K_M --imatrix imatrix.gguf";

/// Write a model in fewer bits, as llama-quantize does
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Quantize {
    /// A GGUF file, a safetensors folder, or a hub name: owner/name[:TAG]
    #[arg(value_name = "IN")]
    model: PathBuf,
    /// The GGUF file to write
    out: PathBuf,
    #[arg(value_name = "TYPE", help = Mix::ALL.chunks(10).map(|row| row.iter().join(", ")).join(",\n"))]
    mix: Mix,
    /// llama-quantize takes its threads last.
    #[arg(value_parser = threads, hide = true)]
    last_threads: Option<Limit>,
    /// An importance matrix, from kvern imatrix or llama-imatrix
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// Give every matrix the same type, where its rows allow
    #[arg(long)]
    pure: bool,
    /// Quantise what is quantised already, which adds to its error
    #[arg(long)]
    allow_requantize: bool,
    /// Keep output.weight as it is
    #[arg(long, conflicts_with = "output_tensor_type")]
    leave_output_tensor: bool,
    /// The type of the matrix that gives the logits
    #[arg(long, value_name = "TYPE", value_parser = tensor_type)]
    output_tensor_type: Option<DType>,
    /// The type of the embeddings
    #[arg(long, value_name = "TYPE", value_parser = tensor_type)]
    token_embedding_type: Option<DType>,
    /// The type where a name fits a regular expression; repeatable
    #[arg(long, value_name = "PATTERN=TYPE", value_parser = rule)]
    tensor_type: Vec<(String, DType)>,
    #[command(flatten)]
    overrides: OverrideFlag,
    #[command(flatten)]
    adapters: AdapterFlags,
    #[command(flatten)]
    write: WriteFlags,
}

fn tensor_type(text: &str) -> std::result::Result<DType, String> {
    let writable = || DType::ALL.iter().filter(|&&dtype| quantize::is_writable(dtype)).format(", ");
    let dtype = DType::from_name(text).filter(|&dtype| quantize::is_writable(dtype));
    dtype.ok_or_else(|| format!("kvern writes {}", writable()))
}

fn rule(text: &str) -> std::result::Result<(String, DType), String> {
    let (pattern, dtype) = text.rsplit_once('=').ok_or("expected a pattern and a type, as in attn_v=q8_0")?;
    Ok((pattern.into(), tensor_type(dtype)?))
}

impl Quantize {
    pub fn run(&self) -> Result {
        let path = ModelFlags::find(&self.model, &self.overrides)?;
        spare_inputs(&self.out, self.imatrix.iter().chain([&path]).chain(&self.adapters.paths()))?;
        let (mut model, hub) = (self.overrides.unrounded_model(&path)?, Hub::from_env());
        let came_with = hub.modelfile(&Source::PathOrName(self.model.clone())).adapter;
        for (adapter, _, scale) in self.adapters.open(&model, &hub, came_with.as_deref())? {
            model.merge(adapter, scale)?;
        }
        let imatrix = self.imatrix.as_deref().map(Imatrix::read).transpose()?;
        let imatrix_file = self.imatrix.as_ref().map(|file| file.to_string_lossy());
        let request = Request {
            mix: self.mix,
            imatrix: imatrix.as_ref().zip(imatrix_file.as_deref()),
            pure: self.pure,
            requantize: self.allow_requantize,
            leave_output: self.leave_output_tensor,
            head: self.output_tensor_type,
            embeddings: self.token_embedding_type,
            patterns: &self.tensor_type,
        };
        let rewrite = quantize::plan(&model, &request, &model_name(&self.model))?;
        let mut write = self.write.clone();
        write.threads = self.last_threads.map_or(write.threads, |threads| ThreadsFlag { threads });
        write.write(&rewrite, &self.out)
    }
}
