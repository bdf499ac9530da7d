//! ModernBERT: an encoder of pre-norm layers. Two in three see a window around each token, with a RoPE of their own.

use kvern_files::Value;
use kvern_graph::{Activation, Pairing, Tensor};

use super::Architecture;
use crate::blocks::encoder::{Dense, after_pooling, centre_windows};
use crate::blocks::{Attention, Embedding, Gate, Mlp, Norm, Rope, SlidingPattern};
use crate::bounds::MAX_LAYERS;
use crate::config::{Config, Pooling};
use crate::error::{Fault, unsupported};
use crate::import::{Class, ImportTable, Importer, Row, same};
use crate::keys::Keys;
use crate::limits::Readout;
use crate::network::{Forward, Network};

const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";
const CLASSIFIER_POOLING: &str = "classifier.pooling_type";
const CLASSIFIER_ACTIVATION: &str = "classifier.activation";

struct ModernBert {
    global_rope: Rope,
    /// For the sliding layers.
    local_rope: Rope,
    epsilon: f32,
    attention: Vec<Attention>,
    mlp: Vec<Mlp>,
    classifier_activation: Activation,
    dense: Dense,
}

impl Forward for ModernBert {
    fn forward<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        let (global_rope, local_rope) = (self.global_rope.rotations(net), self.local_rope.rotations(net));
        let x = self.norm(net, "token_embd_norm", Embedding::default().forward(net));
        let x = net.layers(x, |net, layer, x| {
            let rope = if self.attention[layer].window.is_some() { local_rope } else { global_rope };
            let residual = net.kept(x);
            let normed = if layer == 0 { x } else { self.norm(net, "attn_norm", x) };
            let x = residual + self.attention[layer].forward(net, normed, Some(rope));

            x + self.mlp[layer].forward(net, self.norm(net, "ffn_norm", x))
        });
        let hidden = self.norm(net, "output_norm", x);
        if net.config.labels == 0 {
            // These are left from pretraining.
            ["cls.weight", "cls.norm.weight"].into_iter().for_each(|name| net.ignore(name));
        } else if net.is_survey() {
            _ = self.classify(net, hidden);
        }
        match net.limits.readout {
            Readout::Ranks => self.classify(net, hidden),
            _ => self.dense.forward(net, hidden),
        }
    }
}

impl ModernBert {
    /// A LayerNorm, which seldom has a bias.
    fn norm<'g>(&self, net: &Network<'g>, name: &str, x: Tensor<'g>) -> Tensor<'g> {
        let width = net.config.width;
        let bias = net
            .optional(&format!("{name}.bias"), [width])
            .unwrap_or_else(|| net.g.constant(&vec![0.0; width]));
        x.layer_norm(net.weight(name, [width]), bias, self.epsilon).named(net.name(name))
    }

    fn classify<'g>(&self, net: &Network<'g>, hidden: Tensor<'g>) -> Tensor<'g> {
        after_pooling(net, hidden, |pooled| {
            let x = net.linear("cls", net.config.width, pooled).unary(self.classifier_activation.into());
            net.linear("cls.output", net.config.labels, self.norm(net, "cls.norm", x))
        })
    }
}

fn read(keys: Keys, config: &mut Config) -> Result<Box<dyn Forward>, Fault> {
    config.causal = false;
    // Files from before this key are all of models that take the mean.
    config.ranks_by_mean = keys.get(CLASSIFIER_POOLING)? != Some(Pooling::Cls as u32);
    let attention = read_attention(keys, config)?;
    let head_dim = attention[0].head_dim;
    Ok(Box::new(ModernBert {
        global_rope: Rope::read(keys, config, head_dim, Pairing::Halves)?,
        local_rope: Rope::read_local(keys, head_dim, Pairing::Halves)?,
        epsilon: Norm::read_layer_norm(keys)?.epsilon,
        attention,
        mlp: Mlp::read(keys, config, Activation::Gelu, Gate::Fused)?,
        classifier_activation: match keys.get(CLASSIFIER_ACTIVATION)? {
            None | Some("gelu") => Activation::Gelu,
            Some("silu") => Activation::Silu,
            Some(other) => return unsupported!("the activation {other:?} in its classifier"),
        },
        dense: Dense::read(keys, config)?,
    }))
}

fn read_attention(keys: Keys, config: &Config) -> Result<Vec<Attention>, Fault> {
    let mut attention = Attention::read(keys, config, SlidingPattern::FullEvery(3))?;
    // Unlike in other models, the full layer is the first of each period.
    if !matches!(keys.metadata.value(&keys.name(PATTERN)), Some(Value::Array(_))) {
        let period = keys.count(PATTERN, MAX_LAYERS, Some(3))?;
        let window = keys.get(WINDOW)?.filter(|&len: &usize| len > 0);
        for (index, layer) in attention.iter_mut().enumerate() {
            layer.window = window.filter(|_| !index.is_multiple_of(period));
        }
    }
    centre_windows(&mut attention);
    Ok(attention)
}

pub(super) const ARCHITECTURE: Architecture = Architecture {
    name: "modern-bert",
    read,
    import: ImportTable {
        classes: &[Class {
            names: &["ModernBertModel", "ModernBertForMaskedLM", "ModernBertForSequenceClassification"],
            model_type: "modernbert",
            defaults: r#"{"max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
                "global_attn_every_n_layers": 3, "global_rope_theta": 160000, "local_rope_theta": 10000,
                "classifier_pooling": "cls"}"#,
        }],
        tensors: &[TENSORS],
        keys,
    },
};

const TENSORS: &[Row] = &[
    ("embeddings.tok_embeddings", "token_embd", same),
    ("embeddings.norm", "token_embd_norm", same),
    ("layers.#.attn_norm", "attn_norm", same),
    ("layers.#.attn.Wqkv", "attn_qkv", same),
    ("layers.#.attn.Wo", "attn_output", same),
    ("layers.#.mlp_norm", "ffn_norm", same),
    ("layers.#.mlp.Wi", "ffn_up", same),
    ("layers.#.mlp.Wo", "ffn_down", same),
    ("final_norm", "output_norm", same),
    ("head.dense", "cls", same),
    ("head.norm", "cls.norm", same),
    ("classifier", "cls.output", same),
    ("decoder", "spare.decoder", same),
];

fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.encoder("norm_eps")?;
    for bias in ["attention_bias", "mlp_bias"] {
        importer.expect(bias, false)?;
    }
    importer.copy::<u32>(&[("local_attention", WINDOW), ("global_attn_every_n_layers", PATTERN)])?;
    if let Some(slides) = importer.layers_of_type("sliding_attention")? {
        importer.set(PATTERN, slides);
    }

    if importer.config.object("rope_scaling")?.is_some() {
        return unsupported!("scaled RoPE in its sliding layers");
    }
    let global: f64 = importer.config.require("global_rope_theta")?;
    let local = importer.config.get("local_rope_theta")?.unwrap_or(global);
    importer.config.replace("rope_theta", global);
    importer.config.replace("rope_local_base_freq", local);
    importer.rope()?;
    importer.local_rope()?;

    let pooling = match &*importer.config.require::<String>("classifier_pooling")? {
        "cls" => Pooling::Cls,
        "mean" => Pooling::Mean,
        other => return unsupported!("classifier_pooling set to {other:?} in config.json"),
    };
    importer.set(CLASSIFIER_POOLING, pooling as u32);
    importer.copy::<String>(&[("classifier_activation", CLASSIFIER_ACTIVATION)])?;
    importer.drop_spare_tensors();
    importer.classifier()
}
