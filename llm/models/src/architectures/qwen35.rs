//! Qwen 3.5 and its successors: gated delta layers, with gated attention after every few.
//!
//! Its RoPE has sections for an image's axes. In text they all hold one position, so it is plain RoPE.

use super::{Architecture, common};
use crate::Config;
use crate::config::{Delta, Design, MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, Mixer};
use crate::error::Fault;
use crate::import::{Class, ImportTable, Imported, Importer, Json, Row, plus_one, same};
use crate::keys::Keys;

const DESIGN: Design =
    Design { head_norms: true, gated_attention: true, ffn_norm: "post_attention_norm", ..Design::PLAIN };
const DEFAULTS: &str = r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
    "use_sliding_window": false, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32}"#;

pub(super) const DENSE: Architecture = Architecture {
    name: "qwen35",
    describe,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
            model_type: "qwen3_5_text",
            defaults: DEFAULTS,
        }],
        tensors: &[TENSORS, common::DECODER],
        keys,
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "qwen35moe",
    describe,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
            model_type: "qwen3_5_moe_text",
            defaults: DEFAULTS,
        }],
        tensors: &[TENSORS, SHARED_EXPERT, common::EXPERTS, common::DECODER],
        keys,
    },
};

fn describe(keys: Keys) -> Result<Config, Fault> {
    let (mut config, delta) = (Config::read(keys, DESIGN)?, Delta::read(keys)?);
    let period = keys.count("full_attention_interval", MAX_LAYERS, Some(4))?;
    let listed: Option<Vec<bool>> = keys.each_layer("attention.recurrent_layers", config.layers.len())?;
    for (index, layer) in config.layers.iter_mut().enumerate() {
        if listed.as_ref().map_or(!(index + 1).is_multiple_of(period), |recurs| recurs[index]) {
            layer.mixer = Mixer::Delta(delta);
        }
    }
    if let Some(experts) = &mut config.experts {
        experts.shared_width = Some(keys.count("expert_shared_feed_forward_length", MAX_WIDTH, None)?);
    }
    Ok(config)
}

const TENSORS: &[Row] = &[
    ("norm", "output_norm", plus_one),
    ("layers.#.input_layernorm", "attn_norm", plus_one),
    ("layers.#.post_attention_layernorm", "post_attention_norm", plus_one),
    ("layers.#.self_attn.q_norm", "attn_q_norm", plus_one),
    ("layers.#.self_attn.k_norm", "attn_k_norm", plus_one),
    ("layers.#.linear_attn.in_proj_qkv", "attn_qkv", tile_values::<0>),
    ("layers.#.linear_attn.in_proj_z", "attn_gate", tile_values::<0>),
    ("layers.#.linear_attn.in_proj_a", "ssm_alpha", tile_gates),
    ("layers.#.linear_attn.in_proj_b", "ssm_beta", tile_gates),
    ("layers.#.linear_attn.dt_bias", "ssm_dt.bias", tile_gates),
    ("layers.#.linear_attn.A_log", "ssm_a", |rates, config| tile_gates(rates.map(|log| -log.exp())?, config)),
    ("layers.#.linear_attn.conv1d", "ssm_conv1d", |mut taps, config| {
        taps.entry.shape.retain(|&len| len != 1);
        tile_values::<0>(taps, config)
    }),
    ("layers.#.linear_attn.norm", "ssm_norm", same),
    ("layers.#.linear_attn.out_proj", "ssm_out", tile_values::<1>),
];

const SHARED_EXPERT: &[Row] = &[
    ("layers.#.mlp.shared_expert_gate", "ffn_gate_inp_shexp", same),
    ("layers.#.mlp.shared_expert.gate_proj", "ffn_gate_shexp", same),
    ("layers.#.mlp.shared_expert.up_proj", "ffn_up_shexp", same),
    ("layers.#.mlp.shared_expert.down_proj", "ffn_down_shexp", same),
];

fn tile_values<const AXIS: usize>(tensor: Imported, config: &Json) -> Result<Imported, Fault> {
    tile(tensor, config, AXIS, config.count("linear_value_head_dim", MAX_HEAD_DIM)? as usize)
}

fn tile_gates(tensor: Imported, config: &Json) -> Result<Imported, Fault> {
    tile(tensor, config, 0, 1)
}

/// Reorders the value heads that end an axis. transformers keeps those of one key head together, and GGUF has
/// the first of each, then the second.
fn tile(tensor: Imported, config: &Json, axis: usize, dim: usize) -> Result<Imported, Fault> {
    let key_heads = config.count("linear_num_key_heads", MAX_HEADS)? as usize;
    let heads = config.count("linear_num_value_heads", MAX_HEADS)? as usize;
    let start = tensor.len(axis)?.checked_sub(heads * dim).ok_or_else(|| tensor.misfit())?;
    if heads == key_heads {
        return Ok(tensor);
    }
    let sources =
        (0..heads).map(|head| start + (head % key_heads * (heads / key_heads) + head / key_heads) * dim);
    tensor.select(axis, (0..start).chain(sources.flat_map(|first| first..first + dim)))
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.partial_rope()?;
    importer.expect("hidden_act", "silu".to_owned())?;
    importer.copy::<u32>(&[
        ("linear_conv_kernel_dim", "ssm.conv_kernel"),
        ("linear_key_head_dim", "ssm.state_size"),
        ("linear_num_key_heads", "ssm.group_count"),
        ("linear_num_value_heads", "ssm.time_step_rank"),
        ("full_attention_interval", "full_attention_interval"),
        ("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
    ])?;
    let config = &importer.config;
    let inner = config.count("linear_num_value_heads", MAX_HEADS)?
        * config.count("linear_value_head_dim", MAX_HEAD_DIM)?;
    importer.set("ssm.inner_size", inner);
    if let Some(recurs) = importer.layers_of_type("linear_attention")? {
        // Older readers know only the interval.
        let period = recurs.iter().position(|recurs| !recurs).unwrap_or(recurs.len()) + 1;
        importer.set("full_attention_interval", period as u32);
        importer.set("attention.recurrent_layers", recurs);
    }
    let mut sections =
        importer.rope_settings("full_attention")?.get("mrope_section")?.unwrap_or(vec![11, 11, 10]);
    sections.resize(4, 0_i32);
    importer.set("rope.dimension_sections", sections);
    Ok(())
}
