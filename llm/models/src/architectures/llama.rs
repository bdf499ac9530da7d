//! Llama, and the many models of its shape: Mistral, Mixtral, SmolLM2, TinyLlama, Yi and others.
//!
//! Each block reads an RMS norm of the residual stream and adds to it. Biases, a window and experts are optional.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, FeedForward, Head, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, names};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Llama {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    feed_forward: Vec<FeedForward>,
    head: Head,
}

impl Forward for Llama {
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
    Ok(Box::new(Llama {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Adjacent)?,
        norm: Norm::read_rms(keys)?,
        attention,
        feed_forward: FeedForward::read(keys, config, Activation::Silu)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "llama",
    read,
    import: ImportTable {
        classes: &[
            Class {
                names: &[
                    "LlamaForCausalLM",
                    "Idefics3ForConditionalGeneration",
                    "SmolVLMForConditionalGeneration",
                ],
                model_type: "llama",
                defaults: r#"{"max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false}"#,
            },
            Class {
                names: &[
                    "MistralForCausalLM",
                    "Mistral3ForConditionalGeneration",
                    "LlavaForConditionalGeneration",
                ],
                model_type: "mistral",
                defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}"#,
            },
            Class {
                names: &["MixtralForCausalLM"],
                model_type: "mixtral",
                defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                    "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2}"#,
            },
        ],
        tensors: &[names::ADJACENT_PAIRS, names::BLOCK_SPARSE_EXPERTS, names::EXPERTS, names::DECODER],
        keys,
    },
};

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()
}
