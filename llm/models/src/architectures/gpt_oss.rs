//! gpt-oss: experts with biases and a clamped GLU, attention sinks, and a window in every other layer.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, Glu, Head, Moe, Norm, Rope, SlidingPattern};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Json, Row, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};
use crate::rope::RampEnds;
use crate::tensor::LazyTensor;

/// The bound on both halves of the GLU.
const LIMIT: f32 = 7.0;
/// What makes the gate's sigmoid steep enough to resemble GELU.
const STEEPNESS: f32 = 1.702;

struct GptOss {
    rope: Rope,
    norm: Norm,
    attention: Vec<Attention>,
    moe: Moe,
    head: Head,
}

impl Forward for GptOss {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.rotations(net);
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            let normed = self.norm.forward(net, "post_attention_norm", x);
            x + self.moe.forward(net, normed)
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(2))?;
    attention.iter_mut().for_each(|layer| layer.sinks = true);
    let glu = Glu::Clamped { limit: LIMIT, steepness: STEEPNESS };
    Ok(Box::new(GptOss {
        rope: Rope::read_with(keys, config, attention[0].head_dim, Pairing::Halves, RampEnds::Exact)?,
        norm: Norm::read_rms(keys)?,
        attention,
        moe: Moe { glu, ..Moe::read(keys, Activation::Silu)? },
        head: Head::read(keys)?,
    }))
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gpt-oss",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["GptOssForCausalLM"],
            model_type: "gpt_oss",
            defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64,
                "rms_norm_eps": 1e-5, "sliding_window": 128, "rope_theta": 150000, "num_experts": 128,
                "num_experts_per_tok": 4}"#,
        }],
        tensors: &[TENSORS, names::DECODER],
        keys,
    },
};

/// Experts are `[expert, in, out]` as floats, and `[expert, out, in]` as MXFP4's blocks.
const TENSORS: &[Row] = &[
    ("layers.#.self_attn.sinks", "attn_sinks.weight", same),
    ("layers.#.post_attention_layernorm", "post_attention_norm", same),
    ("layers.#.mlp.router", "ffn_gate_inp", same),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_gate_exps.weight", |x, config| {
        alternate::<0>(x.transpose()?, config)
    }),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_up_exps.weight", |x, config| {
        alternate::<1>(x.transpose()?, config)
    }),
    ("layers.#.mlp.experts.down_proj", "ffn_down_exps.weight", |x, _| x.transpose()),
    ("layers.#.mlp.experts.gate_up_proj_blocks", "ffn_gate_exps.weight", alternate::<0>),
    ("layers.#.mlp.experts.gate_up_proj_blocks", "ffn_up_exps.weight", alternate::<1>),
    ("layers.#.mlp.experts.down_proj_blocks", "ffn_down_exps.weight", same),
    ("layers.#.mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias", alternate::<0>),
    ("layers.#.mlp.experts.gate_up_proj_bias", "ffn_up_exps.bias", alternate::<1>),
    ("layers.#.mlp.experts.down_proj_bias", "ffn_down_exps.bias", same),
];

/// The outputs of gate and up take turns.
fn alternate<const FIRST: usize>(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    let outputs = tensor.len(1)?;
    tensor.select(1, (FIRST..outputs).step_by(2))
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    importer.expect("swiglu_limit", LIMIT)?;
    importer.expect("swiglu_alpha", STEEPNESS)?;
    importer.copy::<u32>(&[("intermediate_size", "expert_feed_forward_length")])
}
