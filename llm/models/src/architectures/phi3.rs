//! Phi-3, 3.5 and 4: pre-norm layers with LongRoPE. Queries, keys and values share a weight, and so do gate and up.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Gate, Head, Mlp, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Row, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct Phi3 {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    head: Head,
}

impl Forward for Phi3 {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.mlp[layer].forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let attention = Attention::read(keys, config, SlidingPattern::All)?;
    Ok(Box::new(Phi3 {
        rope: Rope::read(keys, config, attention[0].head_dim, Pairing::Halves)?,
        norm: Norm::read_rms(keys)?,
        attention,
        mlp: Mlp::read(keys, config, Activation::Silu, Gate::Fused)?,
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "phi3",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["Phi3ForCausalLM"],
            model_type: "phi3",
            defaults: r#"{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}"#,
        }],
        tensors: &[FUSED, names::DECODER],
        keys: |importer| {
            importer.decoder()?;
            importer.partial_rope()
        },
    },
};

const FUSED: &[Row] =
    &[("layers.#.self_attn.qkv_proj", "attn_qkv", same), ("layers.#.mlp.gate_up_proj", "ffn_up", same)];
