//! The description that drives the decoder, read from the keys that all architectures share.

mod features;
mod layers;

use kvern_files::Strings;
use kvern_graph::{Activation, Pairing};

use crate::CacheLayout;
use crate::decoder::{self, Body};
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
pub use features::Pooling;
pub(crate) use layers::{Delta, Experts, Heads, LayerSizes, Mixer};

// Each limit is many times what the largest published model needs.
pub(crate) const MAX_LAYERS: usize = 4096;
pub(crate) const MAX_WIDTH: usize = 1 << 20;
pub(crate) const MAX_HEADS: usize = 4096;
pub(crate) const MAX_HEAD_DIM: usize = 4096;
pub(crate) const MAX_EXPERTS: usize = 1 << 16;
pub(crate) const MAX_CONTEXT: usize = i32::MAX as usize;

/// What an architecture's name implies, and its keys leave unsaid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Design {
    pub body: Body,
    /// Whether norms subtract the mean and add a bias.
    pub layer_norms: bool,
    /// The name of the norm before a feed-forward block.
    pub ffn_norm: &'static str,
    pub activation: Activation,
    /// Whether one weight holds a dense block's gate and then its `up`.
    pub fused_gate: bool,
    /// How RoPE pairs a head's elements. Without it, positions have a table of embeddings.
    pub pairing: Option<Pairing>,
    /// Whether YaRN's blend starts and ends on whole pairs.
    pub yarn_truncates: bool,
    /// If there is a window, the last of every so many layers attends to everything. With 0, none does.
    pub window_period: usize,
    /// Whether each query and key head has an RMS norm.
    pub head_norms: bool,
    /// Whether values have a norm without a weight, and in a full layer may come from the keys' product.
    pub value_norms: bool,
    /// Whether the queries' product also gives a gate for the attention's result.
    pub gated_attention: bool,
    pub sinks: bool,
}

impl Design {
    /// A pre-norm decoder with RMS norms, RoPE and SwiGLU.
    pub const PLAIN: Self = Self {
        body: decoder::pre_norm,
        layer_norms: false,
        ffn_norm: "ffn_norm",
        activation: Activation::Silu,
        fused_gate: false,
        pairing: Some(Pairing::Halves),
        yarn_truncates: true,
        window_period: 0,
        head_norms: false,
        value_norms: false,
        gated_attention: false,
        sinks: false,
    };
}

/// The sizes and settings of a model.
#[derive(Clone, Debug)]
pub struct Config {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// The length of an embedding.
    pub width: usize,
    /// The number of tokens, and so of logits.
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context_length: usize,
    /// How many tokens a sliding layer sees, the present one included.
    pub window: Option<usize>,
    /// Whether a token sees only those before it. If not, a whole input must be in one step.
    pub causal: bool,
    /// How the model turns an input into one result, if it says.
    pub pooling: Option<Pooling>,
    /// The outputs of the ranking head, or 0.
    pub labels: usize,
    /// The kinds of segment that a token can be in, or 0.
    pub segments: usize,
    pub(crate) design: Design,
    pub(crate) layers: Vec<LayerSizes>,
    /// Layers after the last that only draft further tokens, and are not run.
    pub(crate) draft_layers: usize,
    /// The number of query heads.
    pub(crate) heads: usize,
    pub(crate) full: Heads,
    /// The heads of the sliding layers, if they differ.
    pub(crate) local: Option<Heads>,
    pub(crate) experts: Option<Experts>,
    pub(crate) epsilon: f32,
    /// What scores are multiplied by, if not one over the root of a head's length.
    pub(crate) attention_scale: Option<f32>,
    pub(crate) attention_cap: Option<f32>,
    pub(crate) logit_cap: Option<f32>,
    /// How fast queries grow with the logarithm of their position, and the positions in a step of that.
    pub(crate) query_growth: Option<(f32, usize)>,
    /// The length of the embedding that a token has for each layer, or 0.
    pub(crate) layer_embedding: usize,
}

impl Config {
    /// Reads and checks the standard keys.
    pub(crate) fn read(keys: Keys, mut design: Design) -> Result<Self, Fault> {
        features::refuse_unsupported(keys)?;
        design.activation = features::activation(keys)?.unwrap_or(design.activation);
        let blocks = keys.count("block_count", MAX_LAYERS, None)?;
        let draft_layers = keys.get("nextn_predict_layers")?.unwrap_or(0);
        if draft_layers >= blocks {
            let expected = format!("less than the {blocks} layers");
            return Err(keys.invalid("nextn_predict_layers", expected).into());
        }
        let context_length = keys.count("context_length", MAX_CONTEXT, None)?;
        let width = keys.count("embedding_length", MAX_WIDTH, None)?;
        let heads = keys.count("attention.head_count", MAX_HEADS, None)?;
        let full = Heads::read(keys, &design, width / heads, context_length)?;
        let experts = Experts::read(keys)?;
        let window = keys.get("attention.sliding_window")?.filter(|&window: &usize| window > 0);
        let window = window.filter(|&window| window < context_length || design.window_period > 0);
        let layers =
            LayerSizes::read(keys, blocks - draft_layers, heads, experts, &design, window.is_some())?;
        let epsilon_key = if design.layer_norms { "layer_norm_epsilon" } else { "layer_norm_rms_epsilon" };
        let epsilon_key = format!("attention.{epsilon_key}");
        let epsilon = keys.get(&epsilon_key)?.filter(|epsilon| (0.0..1.0).contains(epsilon));
        if design.pairing.is_some() && keys.get("attention.causal")? == Some(false) {
            return unsupported!("bidirectional attention ({} is false)", keys.name("attention.causal"));
        }

        Ok(Self {
            architecture: keys.architecture,
            width,
            vocabulary: keys.metadata.require::<&Strings>("tokenizer.ggml.tokens")?.len(),
            context_length,
            window: window.filter(|_| layers.iter().any(|layer| layer.mixer == Mixer::Sliding)),
            causal: true,
            pooling: Pooling::read(keys)?,
            labels: keys.get::<&Strings>("classifier.output_labels")?.map_or(0, Strings::len),
            segments: 0,
            design,
            layers,
            draft_layers,
            heads,
            full,
            local: None,
            experts,
            epsilon: epsilon.ok_or_else(|| keys.invalid(&epsilon_key, "a number from 0 to 1"))?,
            attention_scale: keys.positive_unless_zero("attention.scale")?,
            attention_cap: keys.positive_unless_zero("attn_logit_softcapping")?,
            logit_cap: keys.positive_unless_zero("final_logit_softcapping")?,
            query_growth: features::query_growth(keys)?,
            layer_embedding: 0,
        })
    }

    pub(crate) fn sliding(&self) -> &Heads {
        self.local.as_ref().unwrap_or(&self.full)
    }

    /// Whether the model continues text. If not, it embeds or ranks it.
    pub fn generates(&self) -> bool {
        self.causal && self.pooling.is_none()
    }

    /// Whether no position past [`context_length`](Self::context_length) exists, since each has an embedding.
    pub fn has_fixed_context(&self) -> bool {
        self.design.pairing.is_none()
    }

    /// What the caches hold, over all layers.
    pub(crate) fn cache(&self) -> CacheLayout {
        let mut layout = CacheLayout::default();
        for layer in self.layers.iter().filter(|layer| layer.owns_cache) {
            let (pool, dim) = match (layer.mixer, self.window) {
                (Mixer::Delta(delta), _) => {
                    layout.state_len += delta.state_len();
                    continue;
                }
                (Mixer::Sliding, Some(window)) => {
                    (layout.windows.entry(window).or_default(), self.sliding().dim)
                }
                _ => (&mut layout.full, self.full.dim),
            };
            pool.key_len += layer.kv_heads * dim;
            pool.value_len += layer.kv_heads * dim;
        }
        layout
    }
}
