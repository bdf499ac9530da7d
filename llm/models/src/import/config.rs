//! From transformers' `config.json` to GGUF's keys.

use kvern_files::{Metadata, Safetensors, TensorEntry, Value};
use kvern_quant::DType;

use super::json::Json;
use crate::architectures::{self, Architecture};
use crate::config::{MAX_CONTEXT, MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::error::{Fault, invalid, unsupported};
use crate::rope::{self, Llama3Scaling};
use crate::weights::Weights;

/// Required counts: the key in `config.json`, the key in GGUF and the limit.
const COUNTS: &[(&str, &str, usize)] = &[
    ("num_hidden_layers", "block_count", MAX_LAYERS),
    ("max_position_embeddings", "context_length", MAX_CONTEXT),
    ("hidden_size", "embedding_length", MAX_WIDTH),
    ("intermediate_size", "feed_forward_length", MAX_WIDTH),
    ("num_attention_heads", "attention.head_count", MAX_HEADS),
];

/// Optional counts, which are checked under their GGUF keys.
const OPTIONAL_COUNTS: &[(&str, &str)] =
    &[("num_key_value_heads", "attention.head_count_kv"), ("num_local_experts", "expert_count")];

/// A flag in `config.json`, and a tensor that is present exactly when it is set.
const BIASES: &[(&str, &str)] = &[("attention_bias", "blk.0.attn_q.bias"), ("mlp_bias", "blk.0.ffn_up.bias")];

/// Writes the keys under an architecture's prefix.
struct KeyWriter<'a> {
    metadata: &'a mut Metadata,
    architecture: &'static str,
}

impl KeyWriter<'_> {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }
}

/// Adds a model's keys to `metadata`, and returns its tensors in GGUF's terms.
pub(super) fn import(
    config: &mut Json,
    file: &Safetensors,
    metadata: &mut Metadata,
) -> Result<Weights, Fault> {
    if let Some(model_type) = config.get::<String>("model_type")? {
        metadata.insert("general.architecture", model_type);
    }
    let architecture = recognise(config)?;
    metadata.insert("general.architecture", architecture.name);
    refuse_unsupported(config)?;

    let mut keys = KeyWriter { metadata, architecture: architecture.name };
    let head_dim = import_sizes(config, &mut keys)?;
    let divisors = import_rope(config, head_dim, &mut keys)?;

    let mut weights = architecture.import.import(file.tensors(), head_dim)?;
    if let Some(divisors) = divisors {
        let (name, shape) = (rope::DIVISORS.to_owned(), vec![divisors.len()]);
        let data = DType::F32.encode_to_vec(&divisors).into();
        weights
            .entries
            .insert(name.clone(), TensorEntry { name, type_name: DType::F32.to_string(), shape, data });
    }
    settle_head(config, &mut weights)?;
    for (flag, tensor) in BIASES {
        match (config.get(flag)?.unwrap_or(false), weights.entries.contains_key(*tensor)) {
            (true, false) => return invalid!("config.json sets {flag}, but the weights have no such bias"),
            (false, true) => {
                return invalid!("config.json does not set {flag}, but the weights have that bias");
            }
            _ => {}
        }
    }
    Ok(weights)
}

/// Finds the architecture, and fills in its class's defaults.
fn recognise(config: &mut Json) -> Result<&'static Architecture, Fault> {
    let name = match config.get::<Vec<String>>("architectures")?.and_then(|names| names.into_iter().next()) {
        Some(name) => name,
        None => config.require("model_type")?,
    };
    let classes = || {
        architectures::ALL
            .iter()
            .flat_map(|found| found.import.classes.iter().map(move |class| (found, class)))
    };
    let (architecture, class) = classes()
        .find(|(_, class)| class.name.eq_ignore_ascii_case(&name) || class.model_type == name)
        .ok_or_else(|| architectures::unknown(&name, classes().map(|(_, class)| class.name)))?;
    class.defaults.iter().for_each(|&(key, value)| config.assume(key, value));
    Ok(architecture)
}

/// Refuses what GGUF has no key for. The rest is refused when the keys are read.
fn refuse_unsupported(config: &Json) -> Result<(), Fault> {
    // The second is where older releases of MLX put it.
    for key in ["quantization_config", "quantization"] {
        if let Some(quantisation) = config.object(key)? {
            let method = quantisation.get::<String>("quant_method")?.map(|method| format!(" {method:?}"));
            return unsupported!("the{} quantisation in config.json's {key}", method.unwrap_or_default());
        }
    }
    if config.get("rope_interleaved")? == Some(true) {
        return unsupported!("rope_interleaved");
    }
    Ok(())
}

/// Returns the length of a head.
fn import_sizes(config: &Json, keys: &mut KeyWriter) -> Result<usize, Fault> {
    for &(from, to, max) in COUNTS {
        keys.set(to, config.count(from, max)?);
    }
    for (from, to) in OPTIONAL_COUNTS {
        keys.set_some(to, config.get::<u32>(from)?);
    }
    if config.get("use_sliding_window")? != Some(false) {
        keys.set_some("attention.sliding_window", config.get::<u32>("sliding_window")?);
    }
    keys.set_some("hidden_activation", config.get::<String>("hidden_act")?.filter(|name| name != "silu"));
    keys.set("attention.layer_norm_rms_epsilon", config.get("rms_norm_eps")?.unwrap_or(1e-6_f32));

    let shared = config.count("hidden_size", MAX_WIDTH)? / config.count("num_attention_heads", MAX_HEADS)?;
    let head_dim = config.get("head_dim")?.unwrap_or(shared);
    if !(head_dim.is_multiple_of(2) && (2..=MAX_HEAD_DIM).contains(&(head_dim as usize))) {
        return invalid!(
            "config.json: head_dim is {head_dim}, but must be even and from 2 to {MAX_HEAD_DIM}"
        );
    }
    for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
        keys.set(key, head_dim);
    }
    Ok(head_dim as usize)
}

/// Returns the divisors of the frequencies, for the kind of scaling that GGUF stores as a tensor.
fn import_rope(config: &Json, head_dim: usize, keys: &mut KeyWriter) -> Result<Option<Vec<f32>>, Fault> {
    // transformers 5 moved these settings into one object. It too prefers the older name.
    let parameters = config.object("rope_scaling")?.or(config.object("rope_parameters")?);
    let setting = |key: &str| -> Result<Option<f64>, Fault> {
        Ok(parameters.as_ref().map_or(Ok(None), |parameters| parameters.get(key))?.or(config.get(key)?))
    };
    let base = setting("rope_theta")?.unwrap_or(rope::DEFAULT_BASE.into());
    keys.set("rope.freq_base", base as f32);
    // transformers ignores this in these classes, and other engines obey it, so no result is known to be right.
    if let Some(part) = setting("partial_rotary_factor")?.filter(|&part| part != 1.0) {
        return unsupported!("a partial_rotary_factor of {part} in config.json");
    }
    let Some(scaling) = &parameters else { return Ok(None) };

    const ORIGINAL: &str = "original_max_position_embeddings";
    let context = config.count("max_position_embeddings", MAX_CONTEXT)?;
    let original: u32 = config.get(ORIGINAL)?.or(scaling.get(ORIGINAL)?).unwrap_or(context);
    let kind: Option<String> = scaling.get("rope_type")?.or(scaling.get("type")?);
    match kind.as_deref() {
        None if scaling.get::<f64>("factor")?.is_some() => scaling.require("rope_type")?,
        None | Some("default") => {}
        Some("linear") => {
            keys.set("rope.scaling.type", "linear");
            keys.set("rope.scaling.factor", scaling.require::<f32>("factor")?);
        }
        Some("yarn") => {
            let factor = scaling.get("factor")?.unwrap_or(f64::from(context) / f64::from(original));
            keys.set("rope.scaling.original_context_length", original);
            import_yarn(scaling, factor, keys)?;
        }
        Some("llama3") => {
            let scaling = Llama3Scaling {
                factor: scaling.require("factor")?,
                original_context: original.into(),
                low_turns: scaling.require("low_freq_factor")?,
                high_turns: scaling.require("high_freq_factor")?,
            };
            return Ok(Some(scaling.divisors(base, head_dim)));
        }
        Some(other) => return unsupported!("the RoPE scaling type {other:?}"),
    }
    Ok(None)
}

fn import_yarn(scaling: &Json, factor: f64, keys: &mut KeyWriter) -> Result<(), Fault> {
    if scaling.get("truncate")? == Some(false) {
        return unsupported!("YaRN with truncate set to false");
    }
    let nonzero = |key| scaling.get::<f32>(key).map(|value| value.filter(|&value| value != 0.0));
    let magnitude = |strength: f32| rope::yarn_magnitude(factor, strength.into());
    let ratio =
        nonzero("mscale")?.zip(nonzero("mscale_all_dim")?).map(|(a, b)| (magnitude(a) / magnitude(b)) as f32);

    keys.set("rope.scaling.type", "yarn");
    keys.set("rope.scaling.factor", factor as f32);
    keys.set_some("rope.scaling.yarn_attn_factor", scaling.get("attention_factor")?.or(ratio));
    keys.set_some("rope.scaling.yarn_beta_fast", nonzero("beta_fast")?);
    keys.set_some("rope.scaling.yarn_beta_slow", nonzero("beta_slow")?);
    Ok(())
}

/// GGUF ties the head to the embeddings by leaving it out; transformers says so, and may save either one.
fn settle_head(config: &Json, weights: &mut Weights) -> Result<(), Fault> {
    const EMBEDDINGS: &str = "token_embd.weight";
    let entries = &mut weights.entries;
    if config.get("tie_word_embeddings")? != Some(true) {
        if !entries.contains_key("output.weight") {
            return invalid!(
                "tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings"
            );
        }
    } else if !entries.contains_key(EMBEDDINGS)
        && let Some(head) = entries.shift_remove("output.weight")
    {
        entries.insert(EMBEDDINGS.into(), TensorEntry { name: EMBEDDINGS.into(), ..head });
    }
    Ok(())
}
