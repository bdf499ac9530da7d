//! GLM 4.5 to 4.7: RoPE on half of each head, and experts picked by sigmoids after the first few layers.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, FeedForward, Gating, Head, Moe, Mtp, Norm, Rope, Rotations, Router, SlidingPattern,
};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, names, same};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};

struct Glm4Moe {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Glm4Moe {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| self.layer(net, layer, x, rope));
        self.head.forward(net, net.output_hidden(self.norm.forward(net, "output_norm", x)))
    }

    fn draft<'g>(&self, net: &Network<'g>) -> Option<Draft<'g>> {
        let (rope, last) = (self.rope.rotations(net), net.config.layers - 1);
        Some(Mtp { norm: self.norm }.forward(net, |net, x| self.layer(net, last, x, rope)))
    }
}

impl Glm4Moe {
    fn layer<'g>(&self, net: &Network<'g>, layer: usize, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        // The large models have norms on their heads, and no key says so.
        let qk_norm = net.has("attn_q_norm.weight").then_some(self.norm);
        let residual = net.kept(x);
        let normed = self.norm.forward(net, "attn_norm", x);
        let x = residual + Attention { qk_norm, ..self.attention[layer] }.forward(net, normed, Some(rope));

        let normed = self.norm.forward(net, "post_attention_norm", x);
        x + self.feed_forward[layer].forward(net, normed)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    let router = Router::read_any(keys, config, Gating::Sigmoid, false)?;
    let moe = Moe { router, ..Moe::read(keys, Activation::Silu)?.with_shared_expert(keys)? };
    Ok(Box::new(Glm4Moe {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm: Norm::read_rms(keys)?,
        attention,
        feed_forward: FeedForward::read_with(keys, config, Activation::Silu, Some(moe))?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "glm4moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Glm4MoeForCausalLM"],
            model_type: "glm4_moe",
            defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                "partial_rotary_factor": 0.5, "use_sliding_window": false, "n_routed_experts": 128,
                "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "n_shared_experts": 1,
                "norm_topk_prob": true}"#,
        }],
        tensors: &[
            TENSORS,
            names::HEAD_NORMS,
            names::SHARED_EXPERTS,
            names::MTP,
            names::EXPERTS,
            names::DECODER,
        ],
        keys,
    },
};

const TENSORS: &[Row] = &[("layers.#.post_attention_layernorm", "post_attention_norm", same)];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.partial_rope()?;
    importer.leading_dense_layers()?;
    importer.sigmoid_router()
}
