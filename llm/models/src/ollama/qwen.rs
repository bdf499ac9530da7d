//! Ollama's Qwen 3.5, Qwen3-Next and Qwen3-VL.

use super::file::{File, PRE};
use crate::error::{Fault, unsupported};
use crate::rope::SECTIONS;
use crate::tensor::LazyTensor;

const KV_HEADS: &str = "attention.head_count_kv";

/// The tensors of an MTP head outside its layer, which keep their names in transformers, and their usual names.
const DRAFT_TENSORS: [(&str, &str); 7] = [
    ("fc", "eh_proj"),
    ("pre_fc_norm_embedding", "enorm"),
    ("pre_fc_norm_hidden", "hnorm"),
    ("embed_tokens", "embed_tokens"),
    ("shared_head.head", "shared_head_head"),
    ("shared_head.norm", "shared_head_norm"),
    ("norm", "shared_head_norm"),
];

/// Those with Gated DeltaNet layers.
pub(super) fn hybrid(file: &mut File) -> Result<(), Fault> {
    // Recurrent layers are listed as having no heads.
    if let Some(heads) = file.get::<Vec<u32>>(KV_HEADS).ok().flatten().filter(|heads| heads.contains(&0)) {
        file.assume("attention.recurrent_layers", Vec::from_iter(heads.iter().map(|&count| count == 0)));
        file.set(KV_HEADS, heads.into_iter().fold(1, u32::max));
    }
    let is_next = file.architecture == "qwen3next";
    if !is_next && file.get("ssm.v_head_reordered")? == Some(false) {
        return unsupported!(
            "value heads in transformers' order ({} is false)",
            file.name("ssm.v_head_reordered")
        );
    }
    if is_next && file.has_tensor(|name| name.ends_with(".ssm_dt")) {
        file.metadata.insert(PRE, "qwen2");
    }
    file.rename_tensors("ssm_dt", "ssm_dt.bias");
    settle_sections(file)?;
    let has_one_head =
        file.weights.has("mtp.fc.weight") && !file.has_tensor(|name| name.starts_with("mtp.layers.1."));
    if has_one_head && !file.has_tensor(|name| name.contains(".nextn.")) {
        append_draft_layer(file)?;
    }
    file.drop_tensors("mtp.");
    Ok(())
}

pub(super) fn vision(file: &mut File) -> Result<(), Fault> {
    settle_sections(file)?;
    file.assume(SECTIONS, vec![24, 20, 20, 0]);
    let taps: Option<Vec<u32>> = file.get("vision.deepstack_visual_indexes")?;
    taps.into_iter().for_each(|taps| file.assume("n_deepstack_layers", taps.len() as u32));
    Ok(())
}

/// The usual list has a fourth axis, which no pair turns by.
fn settle_sections(file: &mut File) -> Result<(), Fault> {
    file.rename_key("rope.mrope_section", SECTIONS);
    if let Some(&[time, height, width]) = file.get::<Vec<i32>>(SECTIONS)?.as_deref() {
        file.set(SECTIONS, vec![time, height, width, 0]);
    }
    Ok(())
}

/// Makes the tensors under `mtp.` one more layer.
fn append_draft_layer(file: &mut File) -> Result<(), Fault> {
    let layer = file.require("block_count")?.saturating_sub(file.get("nextn_predict_layers")?.unwrap_or(0));
    file.set("block_count", layer.saturating_add(1));
    file.set("nextn_predict_layers", 1_u32);
    for part in ["gate", "up", "down"] {
        let expert = |number: usize| format!("mtp.layers.0.mlp.experts.{number}.{part}_proj.weight");
        let experts = (0..).map_while(|number| file.weights.tensors.get(&expert(number)).cloned());
        let experts = Vec::from_iter(experts);
        if !experts.is_empty() {
            let stacked = LazyTensor::stack(experts)?;
            file.weights.insert(&format!("blk.{layer}.ffn_{part}_exps.weight"), stacked);
        }
    }
    file.drop_tensors("mtp.layers.0.mlp.experts.");
    for (from, to) in DRAFT_TENSORS {
        file.rename_modules(&format!("mtp.{from}"), &format!("mtp.layers.0.nextn.{to}"));
    }
    for (name, tensor) in std::mem::take(&mut file.weights.tensors) {
        let Some(own) = name.strip_prefix("mtp.layers.0.") else {
            file.weights.insert(&name, tensor);
            continue;
        };
        // Unlike those of the other layers, its norms are still one less than their weight.
        let tensor = if own.ends_with("norm.weight") { tensor.map(|weight| weight + 1.0)? } else { tensor };
        file.weights.insert(&format!("blk.{layer}.{own}"), tensor);
    }
    Ok(())
}
