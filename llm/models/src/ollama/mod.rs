//! Ollama's variants of GGUF, corrected as they load. Any other file stays as it is.
//!
//! The differences are those that Ollama lists in `llama/compat`, for the architectures that kvern runs.

mod families;
mod file;
mod gemma;
mod qwen;

use kvern_files::Metadata;

use crate::error::Fault;
use crate::rope::KIND;
use crate::weights::Weights;
use file::File;

/// Ollama's name for one of an architecture's keys, and the usual one.
const RENAMED_KEYS: &[(&str, &str)] = &[
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    ("rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"),
    ("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("rope.scaling_beta", "attention.temperature_scale"),
];

/// Gives Ollama's keys and tensors their usual names and values.
pub(crate) fn translate(metadata: &mut Metadata, weights: &mut Weights) -> Result<(), Fault> {
    let Some(mut file) = File::new(metadata, weights) else { return Ok(()) };
    match &*file.architecture {
        "bert" => families::bert(&mut file)?,
        "gemma3" => gemma::gemma_3(&mut file)?,
        "gemma4" => gemma::gemma_4(&mut file),
        "glm4moelite" => families::glm_4_7_flash(&mut file)?,
        "gptoss" => families::gpt_oss(&mut file)?,
        "lfm2" | "lfm2moe" => families::lfm_2(&mut file),
        "mistral3" => file.assume_pre_tokenizer("tekken"),
        "nemotron_h_moe" | "nemotron_h_omni" => families::nemotron_h(&mut file)?,
        "olmo2" | "olmo3" => families::olmo(&mut file),
        "qwen35" | "qwen35moe" | "qwen3next" => qwen::hybrid(&mut file)?,
        "qwen3vl" | "qwen3vlmoe" => qwen::vision(&mut file)?,
        _ => {}
    }
    for (from, to) in RENAMED_KEYS {
        file.rename_key(from, to);
    }
    if matches!(file.get(KIND), Ok(Some("" | "default" | "mrope"))) {
        file.set(KIND, "none");
    }
    Ok(())
}
