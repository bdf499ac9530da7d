//! The architectures that kvern runs. Each is one file and a line of [`ALL`].
//!
//! A file has three parts: the config and its forward pass, how that is read from GGUF's keys, and how a safetensors
//! folder becomes such a file. No file uses another.

mod bert;
mod deepseek2;
mod gemma2;
mod gemma3;
mod gemma4;
mod glm4_moe;
mod gpt2;
mod gpt_oss;
mod granite;
mod lfm2;
mod lfm3;
mod llama;
mod minimax_m2;
mod mistral3;
mod modern_bert;
mod mpnet;
mod muse_glimmer;
mod nemotron_h;
mod nomic_bert;
mod olmo2;
mod phi3;
mod qwen2;
mod qwen2_moe;
mod qwen3;
mod qwen35;
mod qwen3_next;
mod qwen4_exp;
mod smollm3;
mod whisper;

use kvern_files::Metadata;

use crate::config::Config;
use crate::error::{Fault, invalid, unsupported};
use crate::import::ImportTable;
use crate::keys::Keys;
use crate::network::Forward;

pub(crate) const ALL: &[Architecture] = &[
    llama::ARCHITECTURE,
    qwen2::ARCHITECTURE,
    qwen2_moe::ARCHITECTURE,
    qwen3::DENSE,
    qwen3::EXPERTS,
    qwen3::VISION,
    qwen3::VISION_EXPERTS,
    qwen3_next::ARCHITECTURE,
    qwen35::DENSE,
    qwen35::EXPERTS,
    qwen4_exp::ARCHITECTURE,
    gemma2::ARCHITECTURE,
    gemma3::ARCHITECTURE,
    gemma4::ARCHITECTURE,
    gemma4::ASSISTANT,
    gpt_oss::ARCHITECTURE,
    mistral3::ARCHITECTURE,
    phi3::ARCHITECTURE,
    deepseek2::ARCHITECTURE,
    glm4_moe::ARCHITECTURE,
    minimax_m2::ARCHITECTURE,
    muse_glimmer::ARCHITECTURE,
    lfm2::DENSE,
    lfm2::EXPERTS,
    lfm3::ARCHITECTURE,
    nemotron_h::DENSE,
    nemotron_h::EXPERTS,
    granite::DENSE,
    granite::EXPERTS,
    granite::HYBRID,
    smollm3::ARCHITECTURE,
    olmo2::ARCHITECTURE,
    gpt2::ARCHITECTURE,
    bert::ARCHITECTURE,
    nomic_bert::ARCHITECTURE,
    modern_bert::ARCHITECTURE,
    mpnet::ARCHITECTURE,
    gemma3::ENCODER,
    whisper::ARCHITECTURE,
];

pub(crate) struct Architecture {
    /// The value of `general.architecture`, and the prefix of the model's own keys.
    pub name: &'static str,
    /// Reads the architecture's own config, and corrects what the common one assumes of a decoder.
    pub read: Read,
    /// How a safetensors folder becomes the same model in GGUF's terms.
    pub import: ImportTable,
}

type Read = fn(Keys, &mut Config) -> Result<Box<dyn Forward>, Fault>;

impl Architecture {
    /// Reads and checks the keys.
    pub fn describe(&self, metadata: &Metadata) -> Result<(Config, Box<dyn Forward>), Fault> {
        let keys = Keys { metadata, architecture: self.name };
        let mut config = Config::read(keys)?;
        let network = (self.read)(keys, &mut config)?;
        config.refuse_unobeyed(keys)?;
        if config.causal && keys.get("attention.causal")? == Some(false) {
            return unsupported!("bidirectional attention ({} is false)", keys.name("attention.causal"));
        }
        Ok((config, network))
    }
}

pub(crate) fn find(name: &str) -> Result<&'static Architecture, Fault> {
    match ALL.iter().find(|architecture| architecture.name == name) {
        Some(architecture) => Ok(architecture),
        None if name == "clip" => {
            invalid!("this is an image projector (mmproj), not a language model; --mmproj gives it to one")
        }
        None => Err(unknown(name)),
    }
}

pub(crate) fn unknown(name: &str) -> Fault {
    Fault::Invalid(format!(
        "unknown architecture {name:?}; those that kvern runs are listed in its docs/models.md"
    ))
}
