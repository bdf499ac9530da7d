//! Qwen 1.5 and 2 with experts: Qwen 2's attention, and a shared expert behind a gate.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, FeedForward, Head, Moe, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Qwen2Moe {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Qwen2Moe {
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
    let mut moe = Moe::read(keys, Activation::Silu)?.with_gated_shared_expert(keys)?;
    moe.router.normalized = keys.get("expert_weights_norm")?.unwrap_or(false);
    Ok(Box::new(Qwen2Moe {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm: Norm::read_rms(keys)?,
        attention,
        feed_forward: FeedForward::read_with(keys, config, Activation::Silu, Some(moe))?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "qwen2moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Qwen2MoeForCausalLM"],
            model_type: "qwen2_moe",
            defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 16, "use_sliding_window": false,
                "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
                "shared_expert_intermediate_size": 5632, "norm_topk_prob": false}"#,
        }],
        tensors: &[names::GATED_SHARED_EXPERT, names::EXPERTS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("use_sliding_window", false)?;
    importer.decoder()?;
    importer.rope()?;
    importer.copy::<u32>(&[("shared_expert_intermediate_size", "expert_shared_feed_forward_length")])?;
    importer.copy::<bool>(&[("norm_topk_prob", "expert_weights_norm")])
}
