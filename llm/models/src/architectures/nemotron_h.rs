//! Nemotron-H, Nemotron Nano 2 and Nemotron 3. A layer is one block: Mamba-2, attention without positions, or a
//! feed-forward block with a squared ReLU, which may have experts.

use kvern_graph::{Activation, Tensor};

use super::Architecture;
use crate::blocks::{
    Attention, Embedding, FeedForward, Gate, Gating, Glu, Head, Mamba2, Mlp, Moe, Norm, Router,
    SlidingPattern,
};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::import::{Class, ImportTable, Importer, Row, names, same};
use crate::keys::Keys;
use crate::network::{Forward, Network};

struct NemotronH {
    norm: Norm,
    blocks: Vec<Block>,
    head: Head,
}

enum Block {
    Mamba(Mamba2),
    Attention(Attention),
    FeedForward(FeedForward),
}

impl Forward for NemotronH {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let x = Embedding::default().forward(net);
        let x = net.layers(x, |net, layer, x| {
            let residual = net.kept(x);
            let normed = |x| self.norm.forward(net, "attn_norm", x);
            let added = match &self.blocks[layer] {
                Block::Mamba(mamba) => mamba.forward(net, normed(x)),
                Block::Attention(attention) => attention.forward(net, normed(x), None),
                Block::FeedForward(feed_forward) => feed_forward.forward(net, normed(residual)),
            };
            residual + added
        });
        self.head.forward(net, self.norm.forward(net, "output_norm", x))
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    // The key is LayerNorm's, though these norms do not centre.
    let norm = Norm::rms(Norm::read_layer_norm(keys)?.epsilon);
    let (mamba, moe) = (Mamba2::read(keys, norm)?, read_moe(keys, config)?);
    let attention = Attention::read_hybrid(keys, config, SlidingPattern::All)?;
    let widths = keys.optional_counts("feed_forward_length", config.layers, MAX_WIDTH, None)?;
    let blocks = attention.into_iter().zip(widths).map(|layer| match layer {
        (_, Some(width)) => Block::FeedForward(FeedForward {
            dense: Mlp { width, activation: Activation::Relu, gate: Gate::Up },
            moe,
        }),
        (Some(attention), None) => Block::Attention(attention),
        (None, None) => Block::Mamba(mamba),
    });
    Ok(Box::new(NemotronH { norm, blocks: blocks.collect(), head: Head::read(keys)? }))
}

fn read_moe(keys: Keys, config: &mut Config) -> Result<Option<Moe>, Fault> {
    let Some(plain) = Moe::read_optional(keys, Activation::Relu)? else { return Ok(None) };
    let moe = Moe {
        router: Router::read_any(keys, config, Gating::Sigmoid, false)?,
        glu: Glu::SelfGated(Activation::Relu),
        latent_width: keys.optional_count("moe_latent_size", MAX_WIDTH)?,
        ..plain
    };
    moe.with_shared_expert(keys).map(Some)
}

pub(super) const DENSE: Architecture = Architecture {
    name: "nemotron_h",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["NemotronHForCausalLM"],
            model_type: "nemotron_h",
            defaults: r#"{"max_position_embeddings": 4096, "num_key_value_heads": 8, "layer_norm_epsilon": 1e-5,
                "use_sliding_window": false, "ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64,
                "n_groups": 8, "conv_kernel": 4, "n_shared_experts": 1, "norm_topk_prob": true}"#,
        }],
        tensors: &[TENSORS, names::DECODER],
        keys,
    },
};

/// Its class is the dense one's, and the list of layers tells them apart.
pub(super) const EXPERTS: Architecture =
    Architecture { name: "nemotron_h_moe", read, import: ImportTable { classes: &[], ..DENSE.import } };

const TENSORS: &[Row] = &[
    ("embeddings", "token_embd", same),
    ("embedding", "token_embd", same),
    ("norm_f", "output_norm", same),
    ("layers.#.norm", "attn_norm", same),
    ("layers.#.mixer.in_proj", "ssm_in", same),
    ("layers.#.mixer.conv1d", "ssm_conv1d", names::taps),
    ("layers.#.mixer.dt_bias", "ssm_dt.bias", same),
    ("layers.#.mixer.A_log", "ssm_a", |logs, config| {
        names::as_column(names::decay_rates(logs, config)?, config)
    }),
    ("layers.#.mixer.D", "ssm_d", names::as_column),
    ("layers.#.mixer.norm", "ssm_norm", |weight, config| {
        names::as_rows(weight, config.count("n_groups", MAX_HEADS)? as usize)
    }),
    ("layers.#.mixer.out_proj", "ssm_out", same),
    ("layers.#.mixer.q_proj", "attn_q", same),
    ("layers.#.mixer.k_proj", "attn_k", same),
    ("layers.#.mixer.v_proj", "attn_v", same),
    ("layers.#.mixer.o_proj", "attn_output", same),
    ("layers.#.mixer.up_proj", "ffn_up", same),
    ("layers.#.mixer.down_proj", "ffn_down", same),
    ("layers.#.mixer.gate", "ffn_gate_inp", same),
    ("layers.#.mixer.gate.e_score_correction_bias", "exp_probs_b.bias", same),
    ("layers.#.mixer.fc1_latent_proj", "ffn_latent_down", same),
    ("layers.#.mixer.fc2_latent_proj", "ffn_latent_up", same),
    ("layers.#.mixer.experts.up_proj", "ffn_up_exps", same),
    ("layers.#.mixer.experts.down_proj", "ffn_down_exps", same),
    ("layers.#.mixer.shared_experts.up_proj", "ffn_up_shexp", same),
    ("layers.#.mixer.shared_experts.down_proj", "ffn_down_shexp", same),
];

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Mamba,
    Attention,
    Mlp,
    Experts,
}

/// The letters of a pattern, and the names that lists have had.
const LAYER_TYPES: &[(&str, Layer)] = &[
    ("M", Layer::Mamba),
    ("mamba", Layer::Mamba),
    ("linear_attention", Layer::Mamba),
    ("*", Layer::Attention),
    ("attention", Layer::Attention),
    ("full_attention", Layer::Attention),
    ("-", Layer::Mlp),
    ("mlp", Layer::Mlp),
    ("E", Layer::Experts),
    ("moe", Layer::Experts),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    let layers = layers(importer)?;
    if layers.contains(&Layer::Experts) {
        importer.switch_to(EXPERTS.name);
        importer.sigmoid_router()?;
        importer.copy::<u32>(&[
            ("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
            ("moe_latent_size", "moe_latent_size"),
        ])?;
    } else {
        // transformers saves these for a dense model too.
        ["n_routed_experts", "num_experts_per_tok"]
            .into_iter()
            .for_each(|key| importer.config.replace(key, ()));
    }
    let head_dim: u32 = importer.config.get("attention_head_dim")?.unwrap_or(128);
    importer.config.assume("head_dim", head_dim);
    importer.decoder()?;
    importer.attention_in(layers.iter().map(|&layer| layer == Layer::Attention))?;

    importer.expect("mlp_hidden_act", "relu2".to_owned())?;
    let width = |layer: &Layer| match layer {
        Layer::Mlp => importer.config.count("intermediate_size", MAX_WIDTH),
        Layer::Experts => importer.config.count("moe_intermediate_size", MAX_WIDTH),
        _ => Ok(0),
    };
    let widths = layers.iter().map(width).collect::<Result<Vec<_>, _>>()?;
    importer.set("feed_forward_length", widths);

    importer.copy::<f32>(&[
        ("layer_norm_epsilon", "attention.layer_norm_epsilon"),
        ("layer_norm_epsilon", "attention.layer_norm_rms_epsilon"),
    ])?;
    mamba_keys(importer)
}

/// The list of layers, which also counts them.
fn layers(importer: &mut Importer) -> Result<Vec<Layer>, Fault> {
    let types: Vec<String> = match importer.config.get("layers_block_type")? {
        Some(types) => types,
        None => {
            importer.config.require::<String>("hybrid_override_pattern")?.chars().map(String::from).collect()
        }
    };
    importer.config.replace("num_hidden_layers", types.len());
    importer.config.replace("layer_types", types);
    importer.required_layer_types(LAYER_TYPES)
}

fn mamba_keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.expect("mamba_hidden_act", "silu".to_owned())?;
    importer.expect_unbounded_step()?;
    let inner = importer.config.count("mamba_num_heads", MAX_HEADS)?
        * importer.config.count("mamba_head_dim", MAX_HEAD_DIM)?;
    importer.set("ssm.inner_size", inner);
    importer.copy::<u32>(&[
        ("conv_kernel", "ssm.conv_kernel"),
        ("ssm_state_size", "ssm.state_size"),
        ("n_groups", "ssm.group_count"),
        ("mamba_num_heads", "ssm.time_step_rank"),
    ])
}
