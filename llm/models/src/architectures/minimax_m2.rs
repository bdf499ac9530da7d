//! MiniMax M2 and its successors: one norm over all the query heads and one over the keys, and experts picked by sigmoids.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gating, Head, Moe, Norm, Rope, Router, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, head_dim, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct MiniMaxM2 {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    moe: Moe,
    head: Head,
}

impl Forward for MiniMaxM2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.moe.forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read(keys, config, SlidingPattern::All)?;
    for layer in &mut attention {
        (layer.qk_norm, layer.norms_all_heads) = (Some(norm), true);
    }
    let router = Router::read_any(keys, config, Gating::Sigmoid, true)?;
    Ok(Box::new(MiniMaxM2 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm,
        attention,
        moe: Moe { router, ..Moe::read(keys, Activation::Silu)? },
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "minimax-m2",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["MiniMaxM2ForCausalLM"],
            model_type: "minimax_m2",
            defaults: r#"{"max_position_embeddings": 196608, "num_key_value_heads": 8, "head_dim": 128,
                "rope_theta": 5e6, "use_sliding_window": false, "num_experts": 256, "num_experts_per_tok": 8}"#,
        }],
        tensors: &[TENSORS, names::HEAD_NORMS, names::BLOCK_SPARSE_EXPERTS, names::DECODER],
        keys,
    },
};

const TENSORS: &[Row] = &[("layers.#.block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias", same)];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    if let Some(turned) = importer.config.get::<f64>("rotary_dim")? {
        let part = turned / head_dim(&importer.config)? as f64;
        importer.config.assume("partial_rotary_factor", part);
    }
    importer.decoder()?;
    importer.partial_rope()?;
    importer.copy::<u32>(&[("intermediate_size", "expert_feed_forward_length")])?;
    importer.sigmoid_router()
}
