//! Granite 3 and 4: Llama's layers, with a scale on the embeddings, the scores, each block's result and the logits. It
//! comes dense, with experts, and as a hybrid in which Mamba-2 takes the place of most attention.

use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::{Attention, Embedding, FeedForward, Head, Mamba2, Moe, Norm, Rope, SlidingPattern};
use crate::bounds::{MAX_HEADS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

/// llama.cpp lends this key the meaning that attention has RoPE.
const HAS_ROPE: &str = "rope.scaling.finetuned";

struct Granite {
    rope: Option<Rope>,
    embedding: Embedding,
    norm: Norm,
    mixers: Vec<Mixer>,
    feed_forward: Vec<FeedForward>,
    /// What each block's result is multiplied by.
    residual_scale: f32,
    head: Head,
}

/// How a layer passes information between tokens.
enum Mixer {
    Mamba(Mamba2),
    Attention(Attention),
}

impl Forward for Granite {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let rope = self.rope.as_ref().map(|rope| rope.rotations(net));
        let x = self.embedding.forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = self.norm.forward(net, "attn_norm", x);
            let mixed = match &self.mixers[layer] {
                Mixer::Mamba(mamba) => mamba.forward(net, normed),
                Mixer::Attention(attention) => attention.forward(net, normed, rope),
            };
            let x = residual + mixed * self.residual_scale;

            let normed = self.norm.forward(net, "ffn_norm", x);
            x + self.feed_forward[layer].forward(net, normed) * self.residual_scale
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    let norm = Norm::read_rms(keys)?;
    let attention = Attention::read_hybrid(keys, config, SlidingPattern::All)?;
    let rope = Rope::read(keys, config, Attention::head_dim_of(&attention), Pairing::Adjacent)?;
    let mixers = attention.into_iter().map(|layer| match layer {
        Some(attention) => Ok(Mixer::Attention(attention)),
        None => Mamba2::read(keys, norm).map(Mixer::Mamba),
    });
    let moe = Moe::read_optional(keys, Activation::Silu)?.map(|moe| moe.with_shared_expert(keys));
    let mut scale = |key| keys.positive_unless_zero(config.obey(key));
    Ok(Box::new(Granite {
        rope: keys.get(HAS_ROPE)?.unwrap_or(true).then_some(rope),
        embedding: Embedding { scale: scale("embedding_scale")? },
        residual_scale: scale("residual_scale")?.unwrap_or(1.0),
        head: Head { scale: scale("logit_scale")?.map(f32::recip), ..Head::read(keys)? },
        norm,
        mixers: mixers.collect::<Result<_, _>>()?,
        feed_forward: FeedForward::read_with(keys, config, Activation::Silu, moe.transpose()?)?,
    }))
}

const DEFAULTS: &str = r#"{"max_position_embeddings": 2048, "use_sliding_window": false, "embedding_multiplier": 1.0,
    "attention_multiplier": 1.0, "residual_multiplier": 1.0, "logits_scaling": 1.0}"#;

pub(super) const DENSE: Architecture = Architecture {
    name: "granite",
    read,
    import: ImportTable {
        classes: &[Class { names: &["GraniteForCausalLM"], model_type: "granite", defaults: DEFAULTS }],
        tensors: &[names::ADJACENT_PAIRS, names::DECODER],
        keys,
    },
};

pub(super) const EXPERTS: Architecture = Architecture {
    name: "granitemoe",
    read,
    import: ImportTable {
        classes: &[
            Class { names: &["GraniteMoeForCausalLM"], model_type: "granitemoe", defaults: DEFAULTS },
            Class {
                names: &["GraniteMoeSharedForCausalLM"],
                model_type: "granitemoeshared",
                defaults: DEFAULTS,
            },
        ],
        tensors: &[FEED_FORWARD, names::ADJACENT_PAIRS, names::DECODER],
        keys,
    },
};

pub(super) const HYBRID: Architecture = Architecture {
    name: "granitehybrid",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["GraniteMoeHybridForCausalLM"],
            model_type: "granitemoehybrid",
            defaults: DEFAULTS,
        }],
        tensors: &[MAMBA, FEED_FORWARD, names::ADJACENT_PAIRS, names::DECODER],
        keys: hybrid_keys,
    },
};

const FEED_FORWARD: &[Row] = &[
    ("layers.#.block_sparse_moe.router.layer", "ffn_gate_inp", same),
    ("layers.#.block_sparse_moe.input_linear", "ffn_gate_exps", names::half::<0>),
    ("layers.#.block_sparse_moe.input_linear", "ffn_up_exps", names::half::<1>),
    ("layers.#.block_sparse_moe.output_linear", "ffn_down_exps", same),
    ("layers.#.shared_mlp.input_linear", "ffn_gate_shexp", names::half::<0>),
    ("layers.#.shared_mlp.input_linear", "ffn_up_shexp", names::half::<1>),
    ("layers.#.shared_mlp.output_linear", "ffn_down_shexp", same),
];

const MAMBA: &[Row] = &[
    ("layers.#.mamba.in_proj", "ssm_in", same),
    ("layers.#.mamba.conv1d", "ssm_conv1d", names::taps),
    ("layers.#.mamba.dt_bias", "ssm_dt.bias", same),
    ("layers.#.mamba.A_log", "ssm_a", |logs, config| {
        names::as_column(names::decay_rates(logs, config)?, config)
    }),
    ("layers.#.mamba.D", "ssm_d", names::as_column),
    ("layers.#.mamba.norm", "ssm_norm", |weight, config| {
        names::as_rows(weight, config.count("mamba_n_groups", MAX_HEADS)? as usize)
    }),
    ("layers.#.mamba.out_proj", "ssm_out", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()?;
    importer.copy::<u32>(&[("shared_intermediate_size", "expert_shared_feed_forward_length")])?;
    importer.copy::<f32>(&[
        ("embedding_multiplier", "embedding_scale"),
        ("attention_multiplier", "attention.scale"),
        ("residual_multiplier", "residual_scale"),
        ("logits_scaling", "logit_scale"),
    ])
}

/// This class also holds models that lack Mamba, experts or both.
fn hybrid_keys(importer: &mut Importer) -> Result<(), Fault> {
    let types =
        [("attention", true), ("full_attention", true), ("mamba", false), ("linear_attention", false)];
    let attends = importer.required_layer_types(&types)?;
    let has_experts = importer.config.require::<u32>("num_local_experts")? > 0;
    if !attends.contains(&false) {
        importer.switch_to(if has_experts { EXPERTS.name } else { DENSE.name });
    }
    if !has_experts {
        make_shared_experts_dense(importer)?;
    }
    keys(importer)?;
    importer.attention_in(attends)?;
    let positions: Option<String> = importer.config.get("position_embedding_type")?;
    importer.set(HAS_ROPE, positions.as_deref() == Some("rope"));

    importer.expect("hidden_act", "silu".to_owned())?;
    importer.expect_unbounded_step()?;
    let inner = importer
        .config
        .count("mamba_expand", MAX_HEADS)?
        .saturating_mul(importer.config.count("hidden_size", MAX_WIDTH)?);
    importer.set("ssm.inner_size", inner);
    importer.copy::<u32>(&[
        ("mamba_d_conv", "ssm.conv_kernel"),
        ("mamba_d_state", "ssm.state_size"),
        ("mamba_n_groups", "ssm.group_count"),
        ("mamba_n_heads", "ssm.time_step_rank"),
    ])
}

fn make_shared_experts_dense(importer: &mut Importer) -> Result<(), Fault> {
    let width = importer.config.count("shared_intermediate_size", MAX_WIDTH)?;
    importer.config.replace("intermediate_size", width);
    importer.config.replace("num_experts_per_tok", 0);
    for (name, tensor) in std::mem::take(&mut importer.weights.tensors) {
        importer.weights.insert(&name.replace("_shexp", ""), tensor);
    }
    Ok(())
}
