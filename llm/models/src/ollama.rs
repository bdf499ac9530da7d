//! Ollama's variants of GGUF. Keys that are only spelled another way are translated, and the rest is refused.
//!
//! The differences are those that Ollama lists in `llama/compat`, for the architectures that kvern runs.

use kvern_files::{Metadata, Strings, Value};

use crate::error::{Fault, invalid};
use crate::rope::KIND;
use crate::weights::Weights;

const TOKENIZER: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";

/// Ollama's name for one of an architecture's keys, and the usual one.
const RENAMED_KEYS: &[(&str, &str)] = &[
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    ("rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"),
    ("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("rope.scaling_beta", "attention.temperature_scale"),
];

/// Keys that show a variant with other tensors, or with settings left out or wrong.
const GEMMA_3_MARKERS: &[&str] = &["rope.global.freq_base", "mm.tokens_per_image", "vision.block_count"];
const QWEN_3_5_MARKERS: &[&str] =
    &["ssm.v_head_reordered", "rope.mrope_interleaved", "image_token_id", "vision.block_count"];

/// Gemma 3 reaches this context only with scaled RoPE, which Ollama's converter leaves unsaid.
const GEMMA_3_SCALED_CONTEXT: i128 = 131_072;
/// The id of `<|eot_id|>`, which tells Llama 3's vocabulary.
const LLAMA_3_END_OF_TURN: usize = 128_009;

/// Gives Ollama's keys and tensors their usual names. Any other file stays as it is.
pub(crate) fn translate(metadata: &mut Metadata, weights: &mut Weights) -> Result<(), Fault> {
    let Some(architecture) = text(metadata, "general.architecture").map(str::to_owned) else { return Ok(()) };
    translate_tokenizer(metadata, &architecture);
    if let Some(marker) = untranslatable(metadata, weights, &architecture) {
        return invalid!(
            "this is Ollama's variant of {architecture}, as {marker} shows, and kvern reads only llama.cpp's"
        );
    }
    let name = |key: &str| format!("{architecture}.{key}");
    for (from, to) in RENAMED_KEYS {
        if let Some(value) = metadata.remove(&name(from))
            && metadata.value(&name(to)).is_none()
        {
            metadata.insert(name(to), value);
        }
    }
    if matches!(text(metadata, &name(KIND)), Some("" | "default")) {
        metadata.insert(name(KIND), "none");
    }
    if architecture == "gemma4" {
        translate_gemma_4_tensors(weights);
    }
    Ok(())
}

fn translate_tokenizer(metadata: &mut Metadata, architecture: &str) {
    let (model, pre) = (text(metadata, TOKENIZER), text(metadata, PRE));
    let lacks_pre = model == Some("gpt2") && matches!(pre, None | Some("" | "default"));
    let tokens = metadata.get::<&Strings>("tokenizer.ggml.tokens").ok().flatten();
    let is_llama_3 = tokens.and_then(|tokens| tokens.get(LLAMA_3_END_OF_TURN)) == Some("<|eot_id|>");
    let (key, value) = match architecture {
        _ if (model, pre) == (Some("llama"), Some("gemma4")) => (TOKENIZER, "gemma4"),
        "llama" if lacks_pre && is_llama_3 => (PRE, "llama-bpe"),
        "mistral3" if lacks_pre => (PRE, "tekken"),
        "gptoss" if lacks_pre => (PRE, "gpt-4o"),
        _ => return,
    };
    metadata.insert(key, value);
}

/// What shows that a file is a variant which renaming cannot mend.
fn untranslatable(metadata: &Metadata, weights: &Weights, architecture: &str) -> Option<String> {
    let value = |key: &str| metadata.value(&format!("{architecture}.{key}"));
    let key_among = |keys: &[&str]| {
        keys.iter().find(|key| value(key).is_some()).map(|key| format!("the key {architecture}.{key}"))
    };
    let tensor = |name: &str| weights.has(name).then(|| format!("the tensor {name}"));
    match architecture {
        "gptoss" => Some("that name".into()),
        "qwen35" | "qwen35moe" => key_among(QWEN_3_5_MARKERS).or(tensor("blk.0.ssm_dt")),
        "gemma3" => {
            let is_long = value("context_length").and_then(Value::as_integer) >= Some(GEMMA_3_SCALED_CONTEXT);
            let lacks_scaling = is_long && value(KIND).is_none();
            key_among(GEMMA_3_MARKERS)
                .or(tensor("dense.0.weight"))
                .or(key_among(&["rope.local.freq_base"]).filter(|_| lacks_scaling))
        }
        "bert" => {
            const MAP: &str = "tokenizer.ggml.precompiled_charsmap";
            matches!(metadata.get::<&Strings>(MAP), Ok(Some(_))).then(|| format!("the text in {MAP}"))
        }
        _ => None,
    }
}

fn translate_gemma_4_tensors(weights: &mut Weights) {
    for (name, tensor) in std::mem::take(&mut weights.tensors) {
        let name = name.replace(".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale");
        weights.insert(&name.replace("model.vision_tower.", "v."), tensor);
    }
}

fn text<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata.get(key).ok().flatten()
}
