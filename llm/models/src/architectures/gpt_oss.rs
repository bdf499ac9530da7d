//! gpt-oss: experts with biases and a clamped GLU, attention sinks, and a window in every other layer.

use kvern_graph::{Activation, Tensor};

use super::{Architecture, common};
use crate::Config;
use crate::config::{Design, MAX_EXPERTS};
use crate::decoder::Decoder;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Imported, Importer, Json, Row, same};

const DESIGN: Design = Design { body, sinks: true, window_period: 2, yarn_truncates: false, ..Design::PLAIN };
/// The bound on both halves of the GLU.
const LIMIT: f32 = 7.0;
/// What makes the gate's sigmoid steep enough to resemble GELU.
const STEEPNESS: f32 = 1.702;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "gpt-oss",
    describe: |keys| {
        keys.count("expert_count", MAX_EXPERTS, None)?;
        Config::read(keys, DESIGN)
    },
    import: ImportTable {
        classes: &[Class {
            names: &["GptOssForCausalLM"],
            model_type: "gpt_oss",
            defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64,
                "rms_norm_eps": 1e-5, "sliding_window": 128, "rope_theta": 150000, "num_experts": 128,
                "num_experts_per_tok": 4}"#,
        }],
        tensors: &[TENSORS, common::DECODER],
        keys,
    },
};

fn body<'g>(decoder: &Decoder<'g>) -> Tensor<'g> {
    let experts = decoder.config.experts.expect("the description requires them");
    let hidden = decoder.layers(decoder.embeddings(), |layer, x| {
        let x = layer.kept(x) + layer.mix(layer.norm("attn_norm", x));
        let normed = layer.norm("post_attention_norm", x);
        x + layer.experts(experts, normed, normed, |gate, up| {
            let up = (up.clamp(-LIMIT, LIMIT) + 1.0) / STEEPNESS;
            (gate.minimum(LIMIT) * STEEPNESS).glu(up, Activation::Silu)
        })
    });
    decoder.norm("output_norm", hidden)
}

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
fn alternate<const FIRST: usize>(tensor: Imported, _: &Json) -> Result<Imported, Fault> {
    let outputs = tensor.len(1)?;
    tensor.select(1, (FIRST..outputs).step_by(2))
}

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    common::keys(importer)?;
    importer.expect("swiglu_limit", LIMIT)?;
    importer.expect("swiglu_alpha", STEEPNESS)?;
    importer.copy::<u32>(&[("intermediate_size", "expert_feed_forward_length")])
}
