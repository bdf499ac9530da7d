//! LFM3: short convolutions, sliding attention and full attention, with a gate on each head and a norm on both sides
//! of each block.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, Gate, Head, Mlp, Norm, OutputGate, Rope, ShortConv, SlidingPattern,
};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, head_dim, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Lfm3 {
    global_rope: Rope,
    /// For the sliding layers.
    local_rope: Rope,
    norm: Norm,
    /// A layer that has none has the convolution.
    attention: Vec<Option<Attention>>,
    conv: ShortConv,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Lfm3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (global_rope, local_rope) = (self.global_rope.rotations(net), self.local_rope.rotations(net));
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            // A model may do without the norms after its blocks, and no key says so.
            let has_post_norms = net.has("post_attention_norm.weight");
            let post_norm = |name: &str, x| if has_post_norms { self.norm.forward(net, name, x) } else { x };

            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let mixed = match &self.attention[layer] {
                Some(sliding) if sliding.window.is_some() => sliding.forward(net, normed, Some(local_rope)),
                Some(full) => full.forward(net, normed, Some(global_rope)),
                None => self.conv.forward(net, normed),
            };
            let x = residual + post_norm("post_attention_norm", mixed);

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + post_norm("post_ffw_norm", self.mlp[layer].forward(net, normed))
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read_hybrid(keys, config, SlidingPattern::FullEvery(1))?;
    for layer in attention.iter_mut().flatten() {
        (layer.qk_norm, layer.output_gate) = (Some(norm), Some(OutputGate::EachHead));
    }
    let head_dim = Attention::head_dim_of(&attention);
    Ok(Box::new(Lfm3 {
        global_rope: Rope::read(keys, config, head_dim, Pairing::Halves)?,
        local_rope: Rope::read_local(keys, head_dim, Pairing::Halves)?,
        norm,
        attention,
        conv: ShortConv::read(keys)?,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Separate)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "lfm3",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Lfm3ForCausalLM", "Lfm3VlForConditionalGeneration"],
            model_type: "lfm3",
            defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 4, "head_dim": 128,
                "norm_eps": 1e-5, "sliding_window": 256, "conv_L_cache": 7, "tie_word_embeddings": true,
                "rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
                "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}}"#,
        }],
        tensors: &[TENSORS, names::OPERATOR_LAYERS, names::HEAD_NORMS, names::DECODER],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embedding_norm", "output_norm", same),
    ("layers.#.self_attn.gate_proj", "attn_gate", same),
    ("layers.#.self_attn.g_proj", "attn_gate", same),
    ("layers.#.post_operator_norm", "post_attention_norm", same),
    ("layers.#.post_ffn_norm", "post_ffw_norm", same),
];

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Conv,
    Sliding,
    Full,
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("use_attention_gate", true)?;
    // The window is written below, since the layers are of three types.
    importer.config.replace("use_sliding_window", false);
    importer.decoder()?;
    importer.rope_over(head_dim(&importer.config)?, &importer.rope_settings("full_attention")?)?;
    importer.local_rope()?;
    importer.copy::<f32>(&[("norm_eps", "attention.layer_norm_rms_epsilon")])?;
    importer.copy::<u32>(&[
        ("conv_L_cache", "shortconv.l_cache"),
        ("sliding_window", "attention.sliding_window"),
    ])?;

    let types =
        [("conv", Layer::Conv), ("sliding_attention", Layer::Sliding), ("full_attention", Layer::Full)];
    let layers = importer.required_layer_types(&types)?;
    let slides: Vec<bool> = layers.iter().map(|&layer| layer == Layer::Sliding).collect();
    importer.set("attention.sliding_window_pattern", slides);
    importer.attention_in(layers.iter().map(|&layer| layer != Layer::Conv))
}
