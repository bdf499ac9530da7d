//! Files from before llama.cpp's converter settled on a family's layout, which are brought to it as they open.

use kvern_files::Metadata;

use crate::blocks::Gating;
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS};
use crate::error::Fault;
use crate::import::{delta, latent};
use crate::keys::Keys;
use crate::tensor::LazyTensor;
use crate::weights::Weights;

pub(crate) fn upgrade(
    architecture: &'static str,
    metadata: &mut Metadata,
    weights: &mut Weights,
) -> Result<(), Fault> {
    match architecture {
        "deepseek2" => {
            assume_gating(metadata, weights);
            split_latent_weights(metadata, weights)
        }
        "qwen3next" => split_delta_weights(Keys { metadata, architecture }, weights),
        _ => Ok(()),
    }
}

/// Files of GLM-4.7-Flash may not name their gating. Only a router that takes sigmoids has a bias.
fn assume_gating(metadata: &mut Metadata, weights: &Weights) {
    const KEY: &str = "deepseek2.expert_gating_func";
    if metadata.value(KEY).is_none() && weights.tensors.keys().any(|name| name.ends_with("exp_probs_b.bias"))
    {
        metadata.insert(KEY, Gating::Sigmoid as u32);
    }
}

/// The first files have one weight for keys and values, and give the sizes of a cache that holds those.
fn split_latent_weights(metadata: &mut Metadata, weights: &mut Weights) -> Result<(), Fault> {
    let keys = Keys { metadata, architecture: "deepseek2" };
    if keys.get::<usize>("attention.key_length_mla")?.is_some() {
        return Ok(());
    }
    let key_dim = keys.count("attention.key_length", MAX_HEAD_DIM, None)?;
    let rope_dim = keys.count("rope.dimension_count", key_dim - 1, None)?;
    let rank = keys.count("attention.kv_lora_rank", MAX_HEAD_DIM, None)?;
    let heads = latent::Heads {
        count: keys.count("attention.head_count", MAX_HEADS, None)?,
        key_rows: key_dim - rope_dim,
        value_rows: keys.count("attention.value_length", MAX_HEAD_DIM, None)?,
    };
    for (layer, both) in take_all(weights, "attn_kv_b.weight") {
        weights.insert(&format!("{layer}attn_k_b.weight"), heads.keys(both.clone())?);
        weights.insert(&format!("{layer}attn_v_b.weight"), heads.values(both)?);
    }
    for (key, count) in [
        ("head_count_kv", 1),
        ("key_length", rank + rope_dim),
        ("value_length", rank),
        ("key_length_mla", key_dim),
        ("value_length_mla", heads.value_rows),
    ] {
        metadata.insert(format!("deepseek2.attention.{key}"), count as u32);
    }
    Ok(())
}

/// The first files keep transformers' one weight for queries, keys, values and gates.
fn split_delta_weights(keys: Keys, weights: &mut Weights) -> Result<(), Fault> {
    for (layer, all) in take_all(weights, "ssm_in.weight") {
        let heads = delta::Heads {
            keys: keys.count("ssm.group_count", MAX_HEADS, None)?,
            values: keys.count("ssm.time_step_rank", MAX_HEADS, None)?,
            dim: keys.count("ssm.state_size", MAX_HEAD_DIM, None)?,
        };
        weights.insert(&format!("{layer}attn_qkv.weight"), heads.convolved(all.clone())?);
        weights.insert(&format!("{layer}attn_gate.weight"), heads.gate(all)?);
    }
    Ok(())
}

/// Removes the tensors whose names have this ending, and gives each with the rest of its name.
fn take_all(weights: &mut Weights, ending: &str) -> Vec<(String, LazyTensor)> {
    let taken = weights.tensors.extract_if(.., |name, _| name.ends_with(ending));
    taken.map(|(name, tensor)| (name[..name.len() - ending.len()].into(), tensor)).collect()
}
