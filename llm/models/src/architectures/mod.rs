//! The architectures that kvern runs. Each is one file and a line of [`ALL`].

mod bert;
mod common;
mod gemma2;
mod gemma3;
mod gemma4;
mod gpt2;
mod gpt_oss;
mod llama;
mod mistral3;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;

use kvern_files::Metadata;

use crate::Config;
use crate::error::{Fault, invalid};
use crate::import::ImportTable;
use crate::keys::Keys;

pub(crate) const ALL: &[Architecture] = &[
    llama::ARCHITECTURE,
    qwen2::ARCHITECTURE,
    qwen3::DENSE,
    qwen3::EXPERTS,
    qwen35::DENSE,
    qwen35::EXPERTS,
    gemma2::ARCHITECTURE,
    gemma3::ARCHITECTURE,
    gemma4::ARCHITECTURE,
    gpt_oss::ARCHITECTURE,
    mistral3::ARCHITECTURE,
    phi3::ARCHITECTURE,
    gpt2::ARCHITECTURE,
    bert::ARCHITECTURE,
];

pub(crate) struct Architecture {
    /// The value of `general.architecture`, and the prefix of the model's own keys.
    pub name: &'static str,
    /// Fills in the decoder's description.
    pub describe: fn(Keys) -> Result<Config, Fault>,
    /// How a safetensors folder becomes the same model in GGUF's terms.
    pub import: ImportTable,
}

impl Architecture {
    pub fn config(&self, metadata: &Metadata) -> Result<Config, Fault> {
        (self.describe)(Keys { metadata, architecture: self.name })
    }
}

pub(crate) fn find(name: &str) -> Result<&'static Architecture, Fault> {
    match ALL.iter().find(|architecture| architecture.name == name) {
        Some(architecture) => Ok(architecture),
        None if name == "clip" => invalid!("this is an image projector (mmproj), not a language model"),
        None => Err(unknown(name, ALL.iter().map(|architecture| architecture.name))),
    }
}

pub(crate) fn unknown(name: &str, known: impl Iterator<Item = &'static str>) -> Fault {
    Fault::Invalid(format!(
        "unknown architecture {name:?}; kvern runs {}",
        known.collect::<Vec<_>>().join(", ")
    ))
}
