//! DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash: latent attention, and experts after the first few layers.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{
    Embedding, FeedForward, Gating, Head, LatentAttention, Moe, Mtp, Norm, Rope, Rotations, Router,
};
use crate::bounds::MAX_HEAD_DIM;
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::import::{Class, ImportTable, Importer, latent, names};
use crate::keys::Keys;
use crate::network::{Draft, Forward, Network};

struct DeepSeek2 {
    rope: Rope,
    norm: Norm,
    attention: LatentAttention,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for DeepSeek2 {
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

impl DeepSeek2 {
    fn layer<'g>(&self, net: &Network<'g>, layer: usize, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        let residual = net.kept(x);
        let normed = self.norm.forward(net, "attn_norm", x);
        let x = residual + self.attention.forward(net, normed, rope);

        let normed = self.norm.forward(net, "ffn_norm", x);
        x + self.feed_forward[layer].forward(net, normed)
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let mut attention = LatentAttention::read(keys, norm)?;
    let mut rope = Rope::read(keys, config, attention.rope_dim, Pairing::Adjacent)?;
    attention.scale *= rope.move_magnitude_to_scores(keys)?;

    let mut moe = Moe::read_optional(keys, Activation::Silu)?;
    if let Some(moe) = &mut moe {
        let router = Router::read_any(keys, config, Gating::Softmax, false)?;
        *moe = Moe { router, ..moe.with_shared_expert(keys)? };
    }
    let feed_forward = FeedForward::read_with(keys, config, Activation::Silu, moe)?;
    Ok(Box::new(DeepSeek2 { rope, norm, attention, feed_forward, head: Head::read(keys)? }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "deepseek2",
    read,
    import: ImportTable {
        classes: &[
            Class {
                names: &["DeepseekV3ForCausalLM"],
                model_type: "deepseek_v3",
                defaults: r#"{"max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
                    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 256,
                    "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
                    "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true, "topk_method": "noaux_tc"}"#,
            },
            Class {
                names: &["DeepseekV2ForCausalLM"],
                model_type: "deepseek_v2",
                defaults: r#"{"max_position_embeddings": 2048, "q_lora_rank": 1536, "kv_lora_rank": 512,
                    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 64,
                    "moe_intermediate_size": 1407, "n_shared_experts": 2, "topk_method": "greedy"}"#,
            },
            Class {
                names: &["Glm4MoeLiteForCausalLM"],
                model_type: "glm4_moe_lite",
                defaults: r#"{"max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768,
                    "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
                    "n_routed_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
                    "n_shared_experts": 1, "routed_scaling_factor": 1.8, "norm_topk_prob": true,
                    "topk_method": "noaux_tc"}"#,
            },
        ],
        tensors: &[latent::TENSORS, names::SHARED_EXPERTS, names::MTP, names::EXPERTS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    let [rank, content_dim, rope_dim, value_dim] =
        ["kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"]
            .map(|key| importer.config.count(key, MAX_HEAD_DIM));
    let [rank, content_dim, rope_dim, value_dim] = [rank?, content_dim?, rope_dim?, value_dim?];
    importer.config.replace("head_dim", rope_dim);
    importer.config.replace("use_sliding_window", false);
    importer.expect("rope_interleave", true)?;
    importer.decoder()?;
    importer.rope_with_scaled_scores()?;
    importer.copy::<u32>(&[("q_lora_rank", "attention.q_lora_rank")])?;
    // To llama.cpp, the cache is one head of keys whose start is also the values.
    for (key, count) in [
        ("kv_lora_rank", rank),
        ("head_count_kv", 1),
        ("key_length", rank + rope_dim),
        ("value_length", rank),
        ("key_length_mla", content_dim + rope_dim),
        ("value_length_mla", value_dim),
    ] {
        importer.set(&format!("attention.{key}"), count);
    }
    importer.leading_dense_layers()?;
    router_keys(importer)
}

fn router_keys(importer: &mut Importer) -> Result<(), Fault> {
    match &*importer.config.require::<String>("topk_method")? {
        "noaux_tc" => return importer.sigmoid_router(),
        "group_limited_greedy" => {}
        "greedy" => ["n_group", "topk_group"].into_iter().for_each(|key| importer.config.replace(key, 1)),
        other => return unsupported!("topk_method set to {other:?} in config.json"),
    }
    // transformers ignores this for a softmax, and DeepSeek's own code does not.
    importer.expect("norm_topk_prob", false)?;
    importer.softmax_router()
}
