//! Gemma 4: Gemma 3 with longer heads in its full layers. The small models give each token an embedding for each
//! layer, and their last layers share earlier caches. One has experts beside its dense blocks.

use std::collections::HashMap;
use std::f32::consts::FRAC_1_SQRT_2;

use kvern_graph::Tensor;

use super::{Architecture, common, gemma3};
use crate::Config;
use crate::config::{Design, Heads, MAX_HEAD_DIM, MAX_WIDTH};
use crate::decoder::{Decoder, Layer};
use crate::error::{Fault, invalid, unsupported};
use crate::import::{Class, ImportTable, Importer, Row, head_dim, same};
use crate::keys::Keys;

const DESIGN: Design = Design { body, value_norms: true, ..gemma3::DESIGN };
const SHARED_LAYERS: &str = "attention.shared_kv_layers";
const LAYER_EMBEDDING: &str = "embedding_length_per_layer_input";
const DEFAULTS: &str = r#"{"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "global_head_dim": 512, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 512,
    "num_kv_shared_layers": 0, "tie_word_embeddings": true}"#;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma4",
    describe,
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
        tensors: &[TENSORS, common::HEAD_NORMS, common::DECODER],
        keys,
    },
};

fn describe(keys: Keys) -> Result<Config, Fault> {
    let mut config = Config::read(keys, DESIGN)?;
    config.local = Some(Heads::read_local(keys, config.full.dim)?);
    config.attention_scale.get_or_insert(1.0);
    if keys.get(LAYER_EMBEDDING)?.unwrap_or(0_usize) > 0 {
        config.layer_embedding = keys.count(LAYER_EMBEDDING, MAX_WIDTH, None)?;
    }
    let owners = config.layers.len().saturating_sub(keys.get(SHARED_LAYERS)?.unwrap_or(0));
    let (owners, sharers) = config.layers.split_at_mut(owners);
    for layer in sharers {
        if !owners.iter().any(|owner| owner.mixer == layer.mixer) {
            return Err(keys
                .invalid(SHARED_LAYERS, "few enough to leave a layer of each kind its cache")
                .into());
        }
        layer.owns_cache = false;
    }
    Ok(config)
}

fn body<'g>(decoder: &Decoder<'g>) -> Tensor<'g> {
    let &Config { width, layer_embedding, .. } = decoder.config;
    let embeddings = decoder.embeddings() * (width as f32).sqrt();
    let extras = (layer_embedding > 0).then(|| layer_embeddings(decoder, embeddings));
    let hidden = decoder.layers(embeddings, |layer, x| {
        let x = layer.kept(x) + layer.norm("post_attention_norm", layer.mix(layer.norm("attn_norm", x)));
        let mut x = x + layer.norm("post_ffw_norm", feed_forward(layer, x));
        if let Some(extras) = extras {
            let extra = layer.kept(extras.slice(1, layer.index..layer.index + 1).squeeze(1));
            let gated = layer.glu(layer.linear("inp_gate", layer_embedding, x), extra);
            x = x + layer.norm("post_norm", layer.linear("proj", width, gated));
        }
        layer.optional("layer_output_scale.weight", [1]).map_or(x, |scale| x * scale)
    });
    decoder.norm("output_norm", hidden)
}

/// `[tokens, layer, dim]`: half from a table, and half projected from the main embedding.
fn layer_embeddings<'g>(decoder: &Decoder<'g>, embeddings: Tensor<'g>) -> Tensor<'g> {
    let &Config { width, vocabulary, layer_embedding: dim, ref layers, .. } = decoder.config;
    let (all, shape) = (layers.len() * dim, (embeddings.shape()[0], layers.len(), dim));
    let own = decoder.look_up("per_layer_token_embd", [vocabulary, all], decoder.ids) * (dim as f32).sqrt();
    let projected = decoder.linear("per_layer_model_proj", all, embeddings) / (width as f32).sqrt();
    (decoder.norm("per_layer_proj_norm", projected.reshape(shape)) + own.reshape(shape)) * FRAC_1_SQRT_2
}

fn feed_forward<'g>(layer: &Layer<'_, 'g>, x: Tensor<'g>) -> Tensor<'g> {
    let &Config { width, epsilon, experts, .. } = layer.config;
    let dense = layer.gated_block(layer.norm("ffn_norm", x));
    let Some(experts) = experts else { return dense };
    let routed = x.rms_norm(layer.tensor("ffn_gate_inp.scale", [width]), epsilon) / (width as f32).sqrt();
    let mixture =
        layer.experts(experts, routed, layer.norm("pre_ffw_norm_2", x), |gate, up| layer.glu(gate, up));
    layer.norm("post_ffw_norm_1", dense) + layer.norm("post_ffw_norm_2", mixture)
}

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
    importer.copy::<f32>(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    importer
        .copy::<u32>(&[("num_kv_shared_layers", SHARED_LAYERS), ("top_k_experts", "expert_used_count")])?;
    importer.set(LAYER_EMBEDDING, importer.config.get("hidden_size_per_layer_input")?.unwrap_or(0_u32));
    let Some(slides) = importer.layers_of_type("sliding_attention")? else {
        return invalid!("config.json: the key layer_types is missing");
    };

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
