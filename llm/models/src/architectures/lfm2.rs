//! LFM2 and 2.5: short convolutions, with attention in a few layers. It comes dense and with experts.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, FeedForward, Gating, Head, Moe, Norm, Rope, Router, ShortConv, SlidingPattern,
};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, TIED, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Lfm2 {
    rope: Rope,
    norm: Norm,
    /// A layer that has none has the convolution.
    attention: Vec<Option<Attention>>,
    conv: ShortConv,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Lfm2 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let mixed = match &self.attention[layer] {
                Some(attention) => attention.forward(net, normed, Some(rope)),
                None => self.conv.forward(net, normed),
            };
            let x = residual + mixed;

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.feed_forward[layer].forward(net, normed)
        });
        // The last norm has a misleading name.
        self.head.forward(net, self.norm.forward(net, "token_embd_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = Attention::read_hybrid(keys, config, SlidingPattern::All)?;
    attention.iter_mut().flatten().for_each(|layer| layer.qk_norm = Some(norm));
    let mut moe = Moe::read_optional(keys, Activation::Silu)?;
    if let Some(moe) = &mut moe {
        moe.router = Router::read_any(keys, config, Gating::Sigmoid, true)?;
    }
    Ok(Box::new(Lfm2 {
        rope: Rope::read(keys, config, Attention::head_dim_of(&attention), Pairing::Halves)?,
        norm,
        attention,
        conv: ShortConv::read(keys)?,
        feed_forward: FeedForward::read_with(keys, config, Activation::Silu, moe)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const DENSE: Architecture = Architecture {
    name: "lfm2",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Lfm2ForCausalLM"],
            model_type: "lfm2",
            defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 8, "norm_eps": 1e-5,
                "rope_theta": 1e6, "use_sliding_window": false, "conv_L_cache": 3, "tie_word_embeddings": true}"#,
        }],
        tensors: &[TENSORS, names::OPERATOR_LAYERS, names::DECODER],
        keys,
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "lfm2moe",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Lfm2MoeForCausalLM"],
            model_type: "lfm2_moe",
            defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 8, "norm_eps": 1e-5,
                "rope_theta": 1e6, "use_sliding_window": false, "conv_L_cache": 3, "tie_word_embeddings": true,
                "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792}"#,
        }],
        tensors: &[TENSORS, names::OPERATOR_LAYERS, names::DECODER],
        keys: |importer| {
            keys(importer)?;
            importer.leading_dense_layers()?;
            importer.sigmoid_router()
        },
    },
};

const TENSORS: &[Row] = &[
    ("embedding_norm", "token_embd_norm", same),
    ("layers.#.self_attn.q_layernorm", "attn_q_norm", same),
    ("layers.#.self_attn.k_layernorm", "attn_k_norm", same),
    ("layers.#.self_attn.out_proj", "attn_output", same),
    ("layers.#.feed_forward.gate", "ffn_gate_inp", same),
    ("layers.#.feed_forward.expert_bias", "exp_probs_b.bias", same),
    ("layers.#.feed_forward.experts.w1", "ffn_gate_exps", same),
    ("layers.#.feed_forward.experts.w3", "ffn_up_exps", same),
    ("layers.#.feed_forward.experts.w2", "ffn_down_exps", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    if let Some(tied) = importer.config.get::<bool>("tie_embedding")? {
        importer.config.replace(TIED, tied);
    }
    importer.decoder()?;
    importer.rope()?;
    importer.copy::<f32>(&[("norm_eps", "attention.layer_norm_rms_epsilon")])?;
    importer.copy::<u32>(&[("conv_L_cache", "shortconv.l_cache")])?;
    // The configuration gives only a recipe for this width.
    if let Some(up) = importer.weights.tensors.get("blk.0.ffn_up.weight") {
        importer.set("feed_forward_length", up.len(0)? as u32);
    }
    let attends = match importer.layer_types(&[("full_attention", true), ("conv", false)])? {
        Some(listed) => listed,
        None => {
            let numbers: Option<Vec<usize>> = importer.config.get("full_attn_idxs")?;
            (0..importer.layers()?)
                .map(|layer| numbers.as_ref().is_none_or(|all| all.contains(&layer)))
                .collect()
        }
    };
    importer.attention_in(attends)
}
