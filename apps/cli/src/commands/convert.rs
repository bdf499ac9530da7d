//! `kvern convert`: from safetensors to GGUF.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use kvern_base::log;
use kvern_models::{Adapter, Projector, ProjectorFiles};
use kvern_store::{Hub, Source};
use kvern_tools::convert;
use kvern_tools::quantize::Mix;

use crate::flags::{ModelFlags, OverrideFlag};
use crate::outcome::{Failure, Result};
use crate::output_files::{WriteFlags, model_name, spare_inputs};

const EXAMPLE: &str = "Example:
  kvern convert HuggingFaceTB/SmolLM2-135M-Instruct smol-F16.gguf --type f16";

/// Write a safetensors model as GGUF
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Convert {
    /// A safetensors folder, or a hub name: owner/name
    model: PathBuf,
    /// The GGUF file to write
    #[arg(required_unless_present = "outfile")]
    out: Option<PathBuf>,
    #[arg(long, conflicts_with = "out", hide = true)]
    outfile: Option<PathBuf>,
    /// f32, f16, bf16, q8_0, or the model's own 16 bits
    #[arg(long = "type", alias = "outtype", value_name = "TYPE", value_parser = matrix_type)]
    #[arg(default_value = "auto")]
    dtype: MatrixType,
    /// Write the model's image projector, and not the model
    #[arg(long)]
    mmproj: bool,
    /// The name to record, in place of the folder's
    #[arg(long, value_name = "NAME")]
    model_name: Option<String>,
    #[command(flatten)]
    overrides: OverrideFlag,
    #[command(flatten)]
    write: WriteFlags,
}

#[derive(Clone)]
struct MatrixType(Option<Mix>);

fn matrix_type(text: &str) -> std::result::Result<MatrixType, String> {
    match text.parse().ok().filter(|mix| convert::TYPES.contains(mix)) {
        None if text != "auto" => Err(format!(
            "expected auto, {}; kvern quantize makes the rest",
            convert::TYPES.iter().format(", ")
        )),
        mix => Ok(MatrixType(mix)),
    }
}

impl Convert {
    pub fn run(&self) -> Result {
        let out = self.out.as_ref().or(self.outfile.as_ref());
        let out = out.ok_or_else(|| Failure::Usage("name the file to write".into()))?;
        let path = ModelFlags::find(&self.model, &self.overrides)?;
        let came_with = Hub::from_env().modelfile(&Source::PathOrName(self.model.clone())).adapter;
        spare_inputs(out, came_with.iter().chain([&path]))?;
        let name = self.model_name.clone().unwrap_or_else(|| model_name(&self.model));
        if self.mmproj {
            Projector::new(ProjectorFiles::open(&path)?, [None; 2])?;
            let projector = ProjectorFiles::open(&path)?;
            return self.write.write(&convert::plan_projector(&projector, self.dtype.0, &name)?, out);
        }
        let mut model = self.overrides.unrounded_model(&path)?;
        if let Some(file) = &came_with {
            let adapter = Adapter::open(file, &model)?;
            model.merge(adapter, 1.0)?;
        }
        self.write.write(&convert::plan(&model, self.dtype.0, &name)?, out)?;
        if matches!(ProjectorFiles::inside(&model), Ok(Some(_))) {
            log::info!("to show it pictures, write its projector too, with --mmproj");
        }
        Ok(())
    }
}
