//! Gemma 3: a norm on both sides of each block and on each head. Five layers in six slide, with a RoPE of their own.
//! EmbeddingGemma has the same layers, in which tokens see both ways.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::encoder::{Dense, centre_windows};
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::{Config, MediaAttention};
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, names, plus_one};
use crate::keys::Keys;
use crate::network::{Forward, Network};

/// Published files have no key for the scale of attention. It is the usual one, except in the 27B model, which is
/// known by its layers and divides by the root of a head's share of the width.
const LAYERS_OF_27B: usize = 62;

struct Gemma3 {
    global_rope: Rope,
    /// For the sliding layers.
    local_rope: Rope,
    embedding: Embedding,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
    dense: Dense,
}

impl Forward for Gemma3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (global_rope, local_rope) = (self.global_rope.rotations(net), self.local_rope.rotations(net));
        let x = self.embedding.forward(net);
        let x = net.layers(x, |net, layer, x| {
            let rope = if self.attention[layer].window.is_some() { local_rope } else { global_rope };
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let attended = self.attention[layer].forward(net, normed, Some(rope));
            let x = residual + self.norm.forward(net, "post_attention_norm", attended);

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.norm.forward(net, "post_ffw_norm", self.mlp[layer].forward(net, normed))
        });
        self.dense.forward(net, self.head.forward(net, self.norm.forward(net, "output_norm", x)))
    }
}

fn read_decoder(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.media_attention = MediaAttention::Whole;
    Ok(Box::new(read(keys, config)?))
}

fn read_encoder(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.causal = false;
    let mut model = read(keys, config)?;
    centre_windows(&mut model.attention);
    Ok(Box::new(Gemma3 { dense: Dense::read(keys, config)?, ..model }))
}

fn read(keys: Keys, config: &Config) -> Result<Gemma3, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(6))?;
    let global_dim = attention[0].head_dim;
    let local_dim = Attention::read_local_head_dim(keys, global_dim)?;
    for layer in &mut attention {
        layer.head_dim = if layer.window.is_some() { local_dim } else { global_dim };
        layer.qk_norm = Some(norm);
        if config.layers == LAYERS_OF_27B {
            layer.scale.get_or_insert(((config.width / layer.heads) as f32).sqrt().recip());
        }
    }
    Ok(Gemma3 {
        global_rope: Rope::read(keys, config, global_dim, Pairing::Halves)?,
        local_rope: Rope::read_local(keys, local_dim, Pairing::Halves)?,
        embedding: Embedding { scale: Some((config.width as f32).sqrt()) },
        norm,
        attention,
        mlp: Mlp::read(keys, config, Activation::GeluTanh, Gate::Separate)?,
        head: Head::read(keys)?,
        dense: Dense::default(),
    })
}

const DEFAULTS: &str = r#"{"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256, "sliding_window": 4096,
    "rope_theta": 1e6, "tie_word_embeddings": true, "use_bidirectional_attention": false}"#;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma3",
    read: read_decoder,
    import: ImportTable {
        classes: &[Class {
            names: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
            model_type: "gemma3_text",
            defaults: DEFAULTS,
        }],
        tensors: TENSORS,
        keys: |importer| keys(importer, false),
    },
};

pub(super) const ENCODER: Architecture = Architecture {
    name: "gemma-embedding",
    read: read_encoder,
    import: ImportTable {
        classes: &[Class { names: &["Gemma3TextModel"], model_type: "gemma3_text", defaults: DEFAULTS }],
        tensors: TENSORS,
        keys: |importer| keys(importer, true),
    },
};

const TENSORS: &[&[Row]] = &[HEAD_NORMS, names::SANDWICH_NORMS, names::DECODER];

const HEAD_NORMS: &[Row] = &[
    ("layers.#.self_attn.q_norm", "attn_q_norm", plus_one),
    ("layers.#.self_attn.k_norm", "attn_k_norm", plus_one),
];

fn keys(importer: &mut Importer, is_encoder: bool) -> Result<(), Fault> {
    // A list of layer types, if there is one, then takes its place.
    importer.copy::<u32>(&[("sliding_window_pattern", "attention.sliding_window_pattern")])?;
    importer.decoder()?;
    importer.rope()?;
    importer.expect("use_bidirectional_attention", is_encoder)?;
    importer.copy::<f32>(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    importer.query_scalar(importer.layers()? == LAYERS_OF_27B)?;
    importer.local_rope()
}
