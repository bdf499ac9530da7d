//! Adapters as the PEFT library saves them.

use std::fs;
use std::io::Write;
use std::path::Path;

use indexmap::IndexMap;
use kvern_files::{Safetensors, replace_file, save_safetensors};
use kvern_store::file_names::{ADAPTER, ADAPTER_WEIGHTS};
use regex::Regex;
use serde_json::{Value, json};

use super::layout::{Layout, module_of, text_module};
use super::{Adapter, LowRank, Matrix, find, pairs};
use crate::Model;
use crate::error::{Fault, invalid};
use crate::files::stamps_of;
use crate::import::Json;

const PREFIX: &str = "base_model.model.";
const ENDINGS: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];

/// The options that are read, that the tensors show, or that matter only in training. Any other must be off.
const KNOWN: &str = "alpha_pattern auto_mapping base_model_name_or_path ensure_weight_tying eva_config exclude_modules \
    fan_in_fan_out inference_mode layers_pattern layers_to_transform lora_alpha lora_dropout megatron_core peft_type \
    peft_version qalora_group_size r rank_pattern revision runtime_config target_modules task_type use_rslora";
/// The ways to start an adapter that leave the model's own weights as they are.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

pub(super) fn read(folder: &Path, model: &Model, matrices: &[Matrix]) -> Result<Adapter, Fault> {
    let Some(config) = Json::read(folder, ADAPTER)? else {
        return invalid!("this is no PEFT adapter, as it has no {ADAPTER}");
    };
    check_options(&config)?;
    if !folder.join(ADAPTER_WEIGHTS).exists() {
        return invalid!(
            "there is no {ADAPTER_WEIGHTS}. kvern reads no pickles, so save the adapter as safetensors"
        );
    }
    let (alpha, is_stabilised) =
        (config.get("lora_alpha")?.unwrap_or(8.0), config.get("use_rslora")? == Some(true));
    let patterns = alpha_patterns(&config)?;
    let file = Safetensors::open(folder.join(ADAPTER_WEIGHTS))?;
    let mut adapter = Adapter { stamps: stamps_of(file.tensors()), ..Adapter::default() };
    for (name, pair) in pairs(&Vec::from_iter(file.tensors()), ENDINGS)? {
        let module = name.strip_prefix(PREFIX).unwrap_or(name);
        let alpha =
            patterns.iter().find(|(pattern, _)| pattern.is_match(module)).map_or(alpha, |&(_, alpha)| alpha);
        let scale = |rank| alpha / if is_stabilised { (rank as f32).sqrt() } else { rank as f32 };
        let layout = Layout::of(module, model)?;
        let change = LowRank::read(find(matrices, &layout.name, model)?, pair, scale)?;
        if adapter.changes.insert(layout.name.clone(), layout.to_gguf(change, model)?).is_some() {
            return invalid!("the adapter changes {} twice", layout.name);
        }
    }
    Ok(adapter)
}

fn check_options(config: &Json) -> Result<(), Fault> {
    let kind: String = config.require("peft_type")?;
    if kind != "LORA" {
        return invalid!("the adapter's peft_type is {}, and kvern applies only LORA", kind.escape_debug());
    }
    let is_harmless = |key: &str, value: &Value| match value {
        _ if KNOWN.split(' ').any(|known| known == key) => true,
        Value::Bool(is_on) => !is_on || key == "init_lora_weights",
        Value::String(text) => {
            text == "none" || key == "init_lora_weights" && PLAIN_STARTS.contains(&&**text)
        }
        _ => value.is_null() || *value == json!([]) || *value == json!({}),
    };
    match config.entries().find(|(key, value)| !is_harmless(key, value)) {
        Some((key, value)) => invalid!(
            "the adapter has {} = {:.80}, which kvern cannot apply",
            key.escape_debug(),
            value.to_string()
        ),
        None => Ok(()),
    }
}

/// Each matches the end of a module's name.
fn alpha_patterns(config: &Json) -> Result<Vec<(Regex, f32)>, Fault> {
    let patterns: serde_json::Map<_, _> = config.get("alpha_pattern")?.unwrap_or_default();
    let compile = |(pattern, alpha): (String, Value)| {
        let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$"));
        match (regex, alpha.as_f64()) {
            (Ok(regex), Some(alpha)) => Ok((regex, alpha as f32)),
            _ => invalid!("{ADAPTER}: alpha_pattern: kvern cannot read {pattern:?}: {alpha}"),
        }
    };
    patterns.into_iter().map(compile).collect()
}

pub(super) fn write(adapter: &Adapter, folder: &Path, model: &Model, base: &str) -> Result<(), Fault> {
    let (rank, alpha) = adapter.rank_and_alpha();
    let (mut tensors, mut ranks) = (Vec::new(), IndexMap::new());
    let text = text_module(model)?;
    for (name, change) in &adapter.changes {
        let module = module_of(name, text, model)?;
        let change = Layout::of(&module, model)?.to_transformers(change.clone(), model)?;
        tensors.extend(
            ENDINGS.map(|ending| format!("{PREFIX}{module}{ending}")).into_iter().zip(change.tensors(alpha)),
        );
        ranks.insert(module, change.rank);
    }
    let other_ranks =
        ranks.iter().filter(|&(_, &own)| own != rank).map(|(module, &own)| (module.clone(), own.into()));
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": Value::Object(other_ranks.collect()),
        // With whole names, PEFT refuses a model that is wrapped in another way. With endings, it loads nothing.
        "target_modules": Vec::from_iter(ranks.keys()),
    });
    fs::create_dir_all(folder).map_err(|error| Fault::Invalid(format!("cannot make the folder: {error}")))?;
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (&**name, tensor.clone())));
    save_safetensors(&folder.join(ADAPTER_WEIGHTS), &tensors)?;
    Ok(replace_file(&folder.join(ADAPTER), |out| writeln!(out, "{config:#}"))?)
}
