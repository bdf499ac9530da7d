//! Ministral 3 and Devstral 2: Llama's shape, with queries that grow past the original context.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, FeedForward, Head, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Mistral3 {
    /// It also scales the queries, by `attention.temperature_scale`.
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Mistral3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.feed_forward[layer].forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    Ok(Box::new(Mistral3 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Adjacent)?,
        norm: Norm::read_rms(keys)?,
        attention,
        feed_forward: FeedForward::read(keys, config, Activation::Silu)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "mistral3",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Ministral3ForCausalLM", "Mistral3ForConditionalGeneration"],
            model_type: "ministral3",
            defaults: r#"{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128,
                "rms_norm_eps": 1e-5, "tie_word_embeddings": true}"#,
        }],
        tensors: &[names::ADJACENT_PAIRS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    let rate: f32 = importer.rope_settings("full_attention")?.require("llama_4_scaling_beta")?;
    importer.set("attention.temperature_scale", rate);
    Ok(())
}
