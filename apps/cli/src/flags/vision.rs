//! The flags that let a model see pictures.

use std::path::PathBuf;

use clap::Args;
use kvern_devices::DeviceChoice;
use kvern_plan::Backend;
use kvern_runtime::{Builder, ProjectorSource};

use super::ComputeFlags;
use super::values::{Limit, limit};

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct VisionFlags {
    /// The projector with which a GGUF file sees pictures [-mm]
    #[arg(long, alias = "mm", value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Read only text, and save the projector's memory
    #[arg(long, alias = "no-mmproj-auto", hide = true)]
    no_mmproj: bool,
    /// Encode pictures on the CPU
    #[arg(long, hide = true)]
    no_mmproj_offload: bool,
    /// The fewest tokens for a picture, where the model lets that vary
    #[arg(long, value_name = "N", value_parser = limit, hide = true)]
    image_min_tokens: Option<Limit>,
    /// The most tokens for a picture; fewer are faster
    #[arg(long, value_name = "N", value_parser = limit, hide = true)]
    image_max_tokens: Option<Limit>,
}

impl VisionFlags {
    /// Whether a projector that comes with the model is wanted.
    pub fn takes_own_projector(&self) -> bool {
        !self.no_mmproj && self.mmproj.is_none()
    }

    /// Tells `builder` which projector it has. `beside` is any that came with the model.
    pub fn choose(&self, builder: &mut Builder, beside: Option<PathBuf>) {
        builder.projector = match &self.mmproj {
            _ if self.no_mmproj => ProjectorSource::None,
            Some(path) => ProjectorSource::Named(path.clone()),
            None => beside.map_or(ProjectorSource::Inside, ProjectorSource::Beside),
        };
        let tokens = |flag: Option<Limit>| flag.and_then(|Limit(tokens)| tokens).filter(|&tokens| tokens > 0);
        builder.image_tokens = [self.image_min_tokens, self.image_max_tokens].map(tokens);
    }

    /// Tells it where that runs.
    pub fn place(&self, builder: &mut Builder, compute: &ComputeFlags, backend: &dyn Backend) {
        if self.no_mmproj_offload || backend.name() == "cpu" {
            let options = compute.cpu_options();
            builder.projector_backend =
                Some(Box::new(move || kvern_devices::open(DeviceChoice::Cpu, &options)));
        }
    }
}
