//! Gemma 2: a norm after each block as well as before, soft caps, and a window in every other layer.

use kvern_graph::{Activation, Tensor};

use super::{Architecture, common};
use crate::Config;
use crate::config::{Design, MAX_HEADS, MAX_WIDTH};
use crate::decoder::Decoder;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, head_dim, plus_one};
use crate::keys::Keys;

pub(super) const DESIGN: Design =
    Design { body, activation: Activation::GeluTanh, window_period: 2, ..Design::PLAIN };
const LAYERS_OF_27B: usize = 46;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma2",
    describe: |keys| {
        keys.count("attention.sliding_window", usize::MAX, None)?;
        describe(keys, DESIGN, LAYERS_OF_27B)
    },
    import: ImportTable {
        classes: &[Class {
            names: &["Gemma2ForCausalLM"],
            model_type: "gemma2",
            defaults: r#"{"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
                "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256, "sliding_window": 4096,
                "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true}"#,
        }],
        tensors: &[NORMS, common::DECODER],
        keys: |importer| {
            importer.copy::<f32>(&[("attn_logit_softcapping", "attn_logit_softcapping")])?;
            keys(importer, LAYERS_OF_27B)
        },
    },
};

pub(super) const NORMS: &[Row] = &[
    ("norm", "output_norm", plus_one),
    ("layers.#.input_layernorm", "attn_norm", plus_one),
    ("layers.#.post_attention_layernorm", "post_attention_norm", plus_one),
    ("layers.#.pre_feedforward_layernorm", "ffn_norm", plus_one),
    ("layers.#.post_feedforward_layernorm", "post_ffw_norm", plus_one),
];

fn body<'g>(decoder: &Decoder<'g>) -> Tensor<'g> {
    let embeddings = decoder.embeddings() * (decoder.config.width as f32).sqrt();
    let hidden = decoder.layers(embeddings, |layer, x| {
        let x = layer.kept(x) + layer.norm("post_attention_norm", layer.mix(layer.norm("attn_norm", x)));
        x + layer.norm("post_ffw_norm", layer.gated_block(layer.norm("ffn_norm", x)))
    });
    decoder.norm("output_norm", hidden)
}

/// Published files have no key for the scale of attention. It is the usual one, except in the 27B model, which
/// is known by its layers and divides by the root of a head's share of the width.
pub(super) fn describe(keys: Keys, design: Design, layers_of_27b: usize) -> Result<Config, Fault> {
    let mut config = Config::read(keys, design)?;
    if config.layers.len() == layers_of_27b {
        config.attention_scale.get_or_insert(((config.width / config.heads) as f32).sqrt().recip());
    }
    Ok(config)
}

pub(super) fn keys(importer: &mut Importer, layers_of_27b: usize) -> Result<(), Fault> {
    common::keys(importer)?;
    importer.expect("use_bidirectional_attention", false)?;
    importer.copy::<f32>(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    let config = &importer.config;
    let share = config.count("hidden_size", MAX_WIDTH)? / config.count("num_attention_heads", MAX_HEADS)?;
    let implied = if importer.layers()? == layers_of_27b { share as usize } else { head_dim(config)? };
    let given: f32 = config.require("query_pre_attn_scalar")?;
    if given != implied as f32 {
        importer.set("attention.scale", given.sqrt().recip());
    }
    Ok(())
}
