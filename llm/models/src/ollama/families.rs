//! Ollama's variants of the families that need few corrections.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_files::Strings;

use super::file::{File, PRE};
use crate::error::Fault;
use crate::rope::KIND;

/// Snowflake's Arctic Embed 2 has its character map as a list of Base64's letters.
pub(super) fn bert(file: &mut File) -> Result<(), Fault> {
    const MAP: &str = "tokenizer.ggml.precompiled_charsmap";
    let Ok(Some(letters)) = file.metadata.get::<&Strings>(MAP) else { return Ok(()) };
    let map = BASE64_STANDARD.decode(letters.iter().collect::<String>());
    let map = map.map_err(|_| file.metadata.invalid(MAP, "bytes, or text in Base64"))?;
    file.metadata.insert(MAP, map);
    Ok(())
}

/// It has the lengths of a head and of the cached latent under each other's keys.
pub(super) fn glm_4_7_flash(file: &mut File) -> Result<(), Fault> {
    file.rename_architecture("deepseek2");
    let (latent, turned) = (file.require("attention.kv_lora_rank")?, file.require("rope.dimension_count")?);
    for (key, cached) in
        [("attention.key_length", latent.saturating_add(turned)), ("attention.value_length", latent)]
    {
        file.set(&format!("{key}_mla"), file.require(key)?);
        file.set(key, cached);
    }
    file.set("attention.head_count_kv", 1_u32);
    file.assume("expert_group_count", 1_u32);
    file.assume("expert_group_used_count", 1_u32);
    file.metadata.insert(PRE, "glm4");
    Ok(())
}

pub(super) fn gpt_oss(file: &mut File) -> Result<(), Fault> {
    file.rename_architecture("gpt-oss");
    file.assume(KIND, "yarn");
    file.metadata.insert(PRE, "gpt-4o");
    file.rename_modules("attn_out", "attn_output");
    file.rename_modules("ffn_norm", "post_attention_norm");
    file.rename_tensors("attn_sinks", "attn_sinks.weight");
    // Where gate and up are one tensor, their outputs take turns.
    for (name, tensor) in std::mem::take(&mut file.weights.tensors) {
        if !name.contains("ffn_gate_up_exps") {
            file.weights.insert(&name, tensor);
            continue;
        }
        for (first, part) in ["gate", "up"].into_iter().enumerate() {
            let half = tensor.clone().select(1, (first..tensor.len(1)?).step_by(2))?;
            file.weights.insert(&name.replace("gate_up", part), half);
        }
    }
    file.measure("expert_feed_forward_length", "blk.0.ffn_gate_exps.weight", 1);
    Ok(())
}

pub(super) fn lfm_2(file: &mut File) {
    if file.weights.has("output_norm.weight") && !file.weights.has("token_embd_norm.weight") {
        file.rename_modules("output_norm", "token_embd_norm");
        file.measure("feed_forward_length", "blk.0.ffn_gate.weight", 0);
        file.metadata.insert(PRE, "lfm2");
    }
}

pub(super) fn nemotron_h(file: &mut File) -> Result<(), Fault> {
    if file.architecture == "nemotron_h_omni" {
        let has_experts = file.get("expert_count")? > Some(0_u32);
        file.rename_architecture(if has_experts { "nemotron_h_moe" } else { "nemotron_h" });
    }
    if let Some(latent) =
        file.weights.tensors.keys().find(|name| name.ends_with(".ffn_latent_in.weight")).cloned()
    {
        file.measure("moe_latent_size", &latent, 0);
    }
    file.rename_modules("ffn_latent_in", "ffn_latent_down");
    file.rename_modules("ffn_latent_out", "ffn_latent_up");
    file.drop_tensors("mtp.");
    Ok(())
}

pub(super) fn olmo(file: &mut File) {
    const MAGNITUDE: &str = "rope.scaling.attn_factor";
    if file.architecture == "olmo3" {
        file.rename_architecture("olmo2");
        file.assume_pre_tokenizer("dbrx");
    }
    // This is transformers' `attention_factor`, which replaces YaRN's own magnitude and does not multiply it.
    if file.has(MAGNITUDE) && matches!(file.get(KIND), Ok(Some("yarn"))) {
        file.rename_key(MAGNITUDE, "rope.scaling.yarn_attn_factor");
        file.assume("rope.scaling.yarn_truncate", true);
    }
}
