//! Muse Glimmer: a norm on both sides of each block, and a gate on attention. Three layers in four slide, and only those
//! have RoPE.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, OutputGate, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::import::{Class, ImportTable, Importer, Row, head_dim, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::tensor::LazyTensor;

/// That of the norms after each block, which GGUF has no key for.
const POST_NORM_EPSILON: f32 = 1e-8;
const PERIOD: usize = 4;

struct MuseGlimmer {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for MuseGlimmer {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (rope, post_norm) = (self.rope.rotations(net), Norm::rms(POST_NORM_EPSILON));
        let x = self.norm.unweighted(net, Embedding::default().forward(net));
        let x = net.layers(x, |net, layer, x| {
            let attention = &self.attention[layer];
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let attended = attention.forward(net, normed, attention.window.map(|_| rope));
            let x = residual + post_norm.forward(net, "post_attention_norm", attended);

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + post_norm.forward(net, "post_ffw_norm", self.mlp[layer].forward(net, normed))
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(PERIOD))?;
    for layer in &mut attention {
        (layer.qk_norm, layer.output_gate) = (Some(norm), Some(OutputGate::EachElement));
    }
    Ok(Box::new(MuseGlimmer {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Adjacent)?,
        norm,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head { scale: keys.positive_unless_zero(config.obey("logit_scale"))?, ..Head::read(keys)? },
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "muse-glimmer",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["MuseGlimmerForConditionalGeneration"],
            model_type: "muse_glimmer_text",
            defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 2, "head_dim": 128,
                "rms_norm_eps": 1e-5, "sliding_window": 2048, "final_logit_softcapping": 20.0,
                "qk_scale_factor": 3.87, "output_multiplier": 0.19611613513818404}"#,
        }],
        tensors: &[TENSORS, names::SANDWICH_NORMS, names::ADJACENT_PAIRS, names::DECODER],
        keys,
    },
};

const TENSORS: &[Row] = &[("norm", "output_norm", same), ("layers.#.self_attn.gate_proj", "attn_gate", same)];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    importer.expect("post_norm_eps", POST_NORM_EPSILON)?;
    importer.copy::<f32>(&[
        ("final_logit_softcapping", "final_logit_softcapping"),
        ("output_multiplier", "logit_scale"),
    ])?;

    // Unless lists say otherwise, the last layer is a full one.
    let layers = importer.layers()?;
    let usual: Vec<bool> = (0..layers).rev().map(|from_last| !from_last.is_multiple_of(PERIOD)).collect();
    let slides = importer.layers_of_type("sliding_attention")?.unwrap_or(usual.clone());
    let bases = importer.config.get::<Vec<f64>>("layer_rope_theta")?;
    if bases.map_or(usual, |bases| bases.iter().map(|&base| base != 0.0).collect()) != slides {
        return unsupported!("RoPE in other layers than those that slide");
    }
    importer.set("attention.sliding_window_pattern", slides);

    // The norms on heads have no weights in transformers. In GGUF the queries' holds their scale.
    let (dim, scale) = (head_dim(&importer.config)?, importer.config.require("qk_scale_factor")?);
    for layer in 0..layers {
        for (name, weight) in [("attn_q_norm", scale), ("attn_k_norm", 1.0)] {
            importer
                .weights
                .insert(&format!("blk.{layer}.{name}.weight"), LazyTensor::vector(&vec![weight; dim]));
        }
    }
    Ok(())
}
