//! Qwen 3.5 and its successors: Gated DeltaNet layers, with gated attention after every few.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, FeedForward, GatedDelta, Head, Mlp, Mtp, Norm, Rope, Rotations, SlidingPattern,
};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Json, Row, names, plus_one, same};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};
use crate::tensor::LazyTensor;

const SECTIONS: &str = "rope.dimension_sections";
/// How many of RoPE's pairs turn by time, by height and by width.
const USUAL_SECTIONS: [usize; 3] = [11, 11, 10];

struct Qwen35 {
    rope: Rope,
    norm: Norm,
    mixers: Vec<Mixer>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

/// How a layer passes information between tokens.
enum Mixer {
    Delta(GatedDelta),
    Attention(Attention),
}

impl Forward for Qwen35 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| self.layer(net, layer, x, rope));
        self.head.forward(net, net.output_hidden(self.norm.forward(net, "output_norm", x)))
    }

    fn draft<'g>(&self, net: &Network<'g>) -> Option<Draft<'g>> {
        let attending = self.mixers.iter().rposition(|mixer| matches!(mixer, Mixer::Attention(_)))?;
        let rope = self.rope.rotations(net);
        Some(Mtp { norm: self.norm }.forward(net, |net, x| self.layer(net, attending, x, rope)))
    }
}

impl Qwen35 {
    fn layer<'g>(&self, net: &Network<'g>, layer: usize, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        let residual = net.kept(x);
        let normed = self.norm.forward(net, "attn_norm", x);
        let mixed = match &self.mixers[layer] {
            Mixer::Delta(delta) => delta.forward(net, normed),
            Mixer::Attention(attention) => attention.forward(net, normed, Some(rope)),
        };
        let x = residual + mixed;

        let normed = self.norm.forward(net, "post_attention_norm", x);
        x + self.feed_forward[layer].forward(net, normed)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    let mut rope = Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?;
    rope.axes = interleaved_axes(keys, rope.pairs())?;

    let delta = GatedDelta::read(keys, norm)?;
    let mixers =
        attention.into_iter().zip(recurrent_layers(keys, config)?).map(|(attention, recurs)| match recurs {
            true => Mixer::Delta(delta),
            false => Mixer::Attention(Attention { qk_norm: Some(norm), output_gate: true, ..attention }),
        });

    let mut feed_forward = FeedForward::read(keys, config, Activation::Silu)?;
    for FeedForward { dense, moe } in &mut feed_forward {
        if let Some(moe) = moe {
            let width = keys.count("expert_shared_feed_forward_length", MAX_WIDTH, None)?;
            moe.shared_expert = Some(Mlp { width, ..*dense });
        }
    }
    Ok(Box::new(Qwen35 { rope, norm, mixers: mixers.collect(), feed_forward, head: Head::read(keys)? }))
}

fn recurrent_layers(keys: Keys, config: &Config) -> Result<Vec<bool>, Fault> {
    let period = keys.count("full_attention_interval", MAX_LAYERS, Some(4))?;
    let listed = keys.each_layer("attention.recurrent_layers", config.layers)?;
    Ok(listed.unwrap_or_else(|| (1..=config.layers).map(|number| !number.is_multiple_of(period)).collect()))
}

/// The axes take the pairs in turn. Once height or width has its share, time takes its turns too.
fn interleaved_axes(keys: Keys, pairs: usize) -> Result<Vec<usize>, Fault> {
    let sections: Vec<usize> = keys.get(SECTIONS)?.unwrap_or(USUAL_SECTIONS.into());
    let has_room = |pair: usize| sections.get(pair % 3).is_some_and(|&section| pair / 3 < section);
    Ok((0..pairs).map(|pair| if has_room(pair) { pair % 3 } else { 0 }).collect())
}

const DEFAULTS: &str = r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
    "use_sliding_window": false, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32}"#;

pub(super) const DENSE: Architecture = Architecture {
    name: "qwen35",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
            model_type: "qwen3_5_text",
            defaults: DEFAULTS,
        }],
        tensors: &[TENSORS, names::MTP_PLUS_ONE, names::DECODER],
        keys,
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "qwen35moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
            model_type: "qwen3_5_moe_text",
            defaults: DEFAULTS,
        }],
        tensors: &[TENSORS, SHARED_EXPERT, names::MTP_PLUS_ONE, names::EXPERTS, names::DECODER],
        keys,
    },
};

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

fn tile_values<const AXIS: usize>(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    tile(tensor, config, AXIS, config.count("linear_value_head_dim", MAX_HEAD_DIM)? as usize)
}

fn tile_gates(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    tile(tensor, config, 0, 1)
}

/// Reorders the value heads that end an axis. transformers keeps those of one key head together, and GGUF has
/// the first of each, then the second.
fn tile(tensor: LazyTensor, config: &Json, axis: usize, dim: usize) -> Result<LazyTensor, Fault> {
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
    let mut sections: Vec<i32> = importer
        .rope_settings("full_attention")?
        .get("mrope_section")?
        .unwrap_or(USUAL_SECTIONS.map(|pairs| pairs as i32).into());
    sections.resize(4, 0);
    importer.set(SECTIONS, sections);
    Ok(())
}
