//! Gemma 4: a norm on both sides of each block and on each head, and sliding layers with shorter heads and a RoPE of
//! their own. The small models give each token an embedding for each layer, and their last layers share earlier
//! caches. One has experts beside its dense blocks.

mod assistant;

use std::collections::HashMap;
use std::f32::consts::FRAC_1_SQRT_2;

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Moe, Norm, Rope, SlidingPattern};
use crate::bounds::{MAX_HEAD_DIM, MAX_WIDTH};
use crate::config::{Config, MediaAttention};
use crate::error::{Fault, unsupported};
use crate::import::{Class, ImportTable, Importer, Row, head_dim, names, same};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Forward, Network};
pub(super) use assistant::ASSISTANT;

const SHARED_LAYERS: &str = "attention.shared_kv_layers";
const LAYER_EMBEDDING: &str = "embedding_length_per_layer_input";
const SEES_WHOLE_PICTURES: &str = "attention.bidirectional_vision";

struct Gemma4 {
    global_rope: Rope,
    /// For the sliding layers.
    local_rope: Rope,
    embedding: Embedding,
    /// The length of the embedding that a token has for each layer, or 0.
    layer_embedding: usize,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    moe: Option<Moe>,
    head: Head,
}

impl Forward for Gemma4 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let hidden = self.hidden(net, self.embedding.forward(net));
        self.head.forward(net, net.output_hidden(hidden))
    }
}

impl Gemma4 {
    /// The layers and the last norm.
    fn hidden<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let (global_rope, local_rope) = (self.global_rope.rotations(net), self.local_rope.rotations(net));
        let layer_inputs = (self.layer_embedding > 0).then(|| self.layer_inputs(net, x));
        let x = net.layers(x, |net, layer, x| {
            let rope = if self.attention[layer].window.is_some() { local_rope } else { global_rope };
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let attended = self.attention[layer].forward(net, normed, Some(rope));
            let x = residual + self.norm.forward(net, "post_attention_norm", attended);

            let mut x = x + self.norm.forward(net, "post_ffw_norm", self.feed_forward(net, layer, x));

            if let Some(inputs) = layer_inputs {
                let input = net.kept(inputs.slice(1, layer..layer + 1).squeeze(1));
                let gated =
                    net.linear("inp_gate", self.layer_embedding, x).glu(input, self.mlp[layer].activation);
                x = x + self.norm.forward(net, "post_norm", net.linear("proj", net.config.width, gated));
            }
            net.optional("layer_output_scale.weight", [1]).map_or(x, |scale| x * scale)
        });
        self.norm.forward(net, "output_norm", x)
    }

    /// `[tokens, layer, dim]`: half from a table, and half projected from the main embedding.
    fn layer_inputs<'g>(&self, net: &Network<'g>, embeddings: Tensor<'g>) -> Tensor<'g> {
        let (&Config { layers, width, vocabulary, .. }, dim) = (net.config, self.layer_embedding);
        let shape = (embeddings.shape()[0], layers, dim);
        let ids = net.input(GraphInput::Ids);
        let own = net.look_up("per_layer_token_embd", [vocabulary, layers * dim], ids) * (dim as f32).sqrt();
        let projected = net.linear("per_layer_model_proj", layers * dim, embeddings) / (width as f32).sqrt();
        let projected = self.norm.forward(net, "per_layer_proj_norm", projected.reshape(shape));
        (projected + own.reshape(shape)) * FRAC_1_SQRT_2
    }

    /// The dense block, plus any experts. Each of the two has its own norms, and so has the router.
    fn feed_forward<'g>(&self, net: &Network<'g>, layer: usize, x: Tensor<'g>) -> Tensor<'g> {
        let (norm, width) = (self.norm, net.config.width);
        let dense = self.mlp[layer].forward(net, norm.forward(net, "ffn_norm", x));
        let Some(moe) = self.moe else { return dense };
        let router_input =
            x.rms_norm(net.tensor("ffn_gate_inp.scale", [width]), norm.epsilon) / (width as f32).sqrt();
        let mixture = moe.forward_routed_by(net, router_input, norm.forward(net, "pre_ffw_norm_2", x));
        norm.forward(net, "post_ffw_norm_1", dense) + norm.forward(net, "post_ffw_norm_2", mixture)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let mut model = read_blocks(keys, config)?;
    share_caches(keys, &mut model.attention)?;
    // llama.cpp's converter does not say. Of the published models, only the small ones read pictures causally.
    if keys.get(SEES_WHOLE_PICTURES)?.unwrap_or(model.layer_embedding == 0) {
        config.media_attention = MediaAttention::WholeInWindows;
    }
    Ok(Box::new(model))
}

/// The model as if each layer had a cache of its own.
fn read_blocks(keys: Keys, config: &Config) -> Result<Gemma4, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(6))?;
    let global_dim = attention[0].head_dim;
    let local_dim = Attention::read_local_head_dim(keys, global_dim)?;
    for layer in &mut attention {
        layer.head_dim = if layer.window.is_some() { local_dim } else { global_dim };
        layer.qk_norm = Some(norm);
        layer.value_norm = Some(norm.epsilon);
        layer.keys_as_values = layer.window.is_none();
        layer.scale.get_or_insert(1.0);
    }
    let layer_embedding = keys.optional_count(LAYER_EMBEDDING, MAX_WIDTH)?.unwrap_or(0);
    Ok(Gemma4 {
        global_rope: Rope::read(keys, config, global_dim, Pairing::Halves)?,
        local_rope: Rope::read_local(keys, local_dim, Pairing::Halves)?,
        embedding: Embedding { scale: Some((config.width as f32).sqrt()) },
        layer_embedding,
        norm,
        attention,
        mlp: Mlp::read(keys, config, Activation::GeluTanh, Gate::Separate)?,
        moe: Moe::read_optional(keys, Activation::GeluTanh)?,
        head: Head::read(keys)?,
    })
}

/// Each of the last layers attends to the keys and values of the last one of its kind that has its own.
fn share_caches(keys: Keys, attention: &mut [Attention]) -> Result<(), Fault> {
    let owners = attention.len().saturating_sub(keys.get(SHARED_LAYERS)?.unwrap_or(0));
    let (owners, sharers) = attention.split_at_mut(owners);
    for layer in sharers {
        layer.shares_cache_of = owners.iter().rposition(|owner| owner.window == layer.window);
        if layer.shares_cache_of.is_none() {
            let expected = "few enough to leave a layer of each kind its cache";
            return Err(keys.invalid(SHARED_LAYERS, expected).into());
        }
    }
    Ok(())
}

const DEFAULTS: &str = r#"{"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "global_head_dim": 512, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 512,
    "num_kv_shared_layers": 0, "tie_word_embeddings": true}"#;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma4",
    read,
    import: ImportTable {
        classes: &[
            Class {
                names: &["Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"],
                model_type: "gemma4_text",
                defaults: DEFAULTS,
            },
            Class {
                names: &["Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration"],
                model_type: "gemma4_unified_text",
                defaults: DEFAULTS,
            },
        ],
        tensors: &[TENSORS, names::HEAD_NORMS, names::DECODER],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embed_tokens_per_layer", "per_layer_token_embd", same),
    ("per_layer_model_projection", "per_layer_model_proj", same),
    ("per_layer_projection_norm", "per_layer_proj_norm", same),
    ("layers.#.post_attention_layernorm", "post_attention_norm", same),
    ("layers.#.pre_feedforward_layernorm", "ffn_norm", same),
    ("layers.#.post_feedforward_layernorm", "post_ffw_norm", same),
    ("layers.#.pre_feedforward_layernorm_2", "pre_ffw_norm_2", same),
    ("layers.#.post_feedforward_layernorm_1", "post_ffw_norm_1", same),
    ("layers.#.post_feedforward_layernorm_2", "post_ffw_norm_2", same),
    ("layers.#.router.proj", "ffn_gate_inp", same),
    ("layers.#.router.scale", "ffn_gate_inp.scale", same),
    ("layers.#.router.per_expert_scale", "ffn_down_exps.scale", same),
    ("layers.#.experts.gate_up_proj", "ffn_gate_up_exps.weight", same),
    ("layers.#.experts.down_proj", "ffn_down_exps.weight", same),
    ("layers.#.per_layer_input_gate", "inp_gate", same),
    ("layers.#.per_layer_projection", "proj", same),
    ("layers.#.post_per_layer_input_norm", "post_norm", same),
    ("layers.#.layer_scalar", "layer_output_scale.weight", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.expect("use_bidirectional_attention", "vision".to_owned())?;
    importer
        .set(SEES_WHOLE_PICTURES, importer.config.get::<String>("use_bidirectional_attention")?.is_some());
    importer.copy::<f32>(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    importer
        .copy::<u32>(&[("num_kv_shared_layers", SHARED_LAYERS), ("top_k_experts", "expert_used_count")])?;
    importer.set(LAYER_EMBEDDING, importer.config.get("hidden_size_per_layer_input")?.unwrap_or(0_u32));
    let slides = importer.required_layer_types(&[("sliding_attention", true), ("full_attention", false)])?;

    let kv_heads: u32 = importer.config.require("num_key_value_heads")?;
    let (full_dim, full_kv_heads) = full_heads(importer, &slides)?;
    let each_kv_heads =
        slides.iter().map(|&slides| if slides { kv_heads } else { full_kv_heads.unwrap_or(kv_heads) });
    importer.set("attention.head_count_kv", each_kv_heads.collect::<Vec<_>>());
    importer.head_lengths("_swa", head_dim(&importer.config)?);
    importer.head_lengths("", full_dim);
    importer.rope_over(full_dim, &importer.rope_settings("full_attention")?)?;
    importer.local_rope()?;

    if importer.config.get("use_double_wide_mlp")? == Some(true) {
        let width = importer.config.count("intermediate_size", MAX_WIDTH)?;
        let owners = slides.len().saturating_sub(importer.config.require("num_kv_shared_layers")?);
        let widths = (0..slides.len()).map(|layer| if layer < owners { width } else { 2 * width });
        importer.set("feed_forward_length", widths.collect::<Vec<_>>());
    }
    Ok(())
}

/// The length of the full layers' heads, and their key heads if they have their own number. Later releases of
/// transformers list both by layer.
fn full_heads(importer: &Importer, slides: &[bool]) -> Result<(usize, Option<u32>), Fault> {
    let config = &importer.config;
    let Some(listed) = config.get::<HashMap<String, HashMap<String, u32>>>("per_layer_config")? else {
        let has_own = config.get("attention_k_eq_v")? == Some(true);
        let kv_heads = config.get("num_global_key_value_heads")?.filter(|_| has_own);
        return Ok((config.count("global_head_dim", MAX_HEAD_DIM)? as usize, kv_heads));
    };
    let mut first = listed.values().next().cloned().unwrap_or_default();
    let is_full = |layer: &String| layer.parse().is_ok_and(|layer: usize| slides.get(layer) == Some(&false));
    let are_alike = listed.iter().all(|(layer, own)| is_full(layer) && *own == first);
    let (dim, kv_heads) = (first.remove("head_dim"), first.remove("num_key_value_heads"));
    match dim.map_or(head_dim(config)?, |dim| dim as usize) {
        dim if are_alike && first.is_empty() && dim <= MAX_HEAD_DIM => Ok((dim, kv_heads)),
        _ => unsupported!("a per_layer_config that does more than size the full layers' heads"),
    }
}
