//! Gemma 2: a norm after each block as well as before, soft caps, and a window in every other layer.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};

/// Published files have no key for the scale of attention. It is the usual one, except in the 27B model, which is
/// known by its layers and divides by the root of a head's share of the width.
const LAYERS_OF_27B: usize = 46;

struct Gemma2 {
    rope: Rope,
    embedding: Embedding,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Gemma2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = self.embedding.forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let attended = self.attention[layer].forward(net, normed, Some(rope));
            let x = residual + self.norm.forward(net, "post_attention_norm", attended);

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.norm.forward(net, "post_ffw_norm", self.mlp[layer].forward(net, normed))
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    keys.count("attention.sliding_window", usize::MAX, None)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(2))?;
    for layer in &mut attention {
        if config.layers == LAYERS_OF_27B {
            layer.scale.get_or_insert(((config.width / layer.heads) as f32).sqrt().recip());
        }
    }
    Ok(Box::new(Gemma2 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        embedding: Embedding { scale: Some((config.width as f32).sqrt()) },
        norm: Norm::read_rms(keys)?,
        attention,
        mlp: Mlp::read(keys, config, Activation::GeluTanh, Gate::Separate)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gemma2",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Gemma2ForCausalLM"],
            model_type: "gemma2",
            defaults: r#"{"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
                "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256, "sliding_window": 4096,
                "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true}"#,
        }],
        tensors: &[names::SANDWICH_NORMS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.copy::<f32>(&[("attn_logit_softcapping", "attn_logit_softcapping")])?;
    importer.decoder()?;
    importer.rope()?;
    importer.expect("use_bidirectional_attention", false)?;
    importer.copy::<f32>(&[("final_logit_softcapping", "final_logit_softcapping")])?;
    importer.query_scalar(importer.layers()? == LAYERS_OF_27B)
}
