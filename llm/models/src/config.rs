//! The description that drives the decoder, and the keys that all decoders share.

use kvern_graph::{Activation, Pairing};

use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::rope::Rope;

// Each limit is many times what the largest published model needs.
pub(crate) const MAX_LAYERS: usize = 4096;
pub(crate) const MAX_WIDTH: usize = 1 << 20;
pub(crate) const MAX_HEADS: usize = 4096;
pub(crate) const MAX_HEAD_DIM: usize = 4096;
pub(crate) const MAX_CONTEXT: usize = i32::MAX as usize;

/// Keys that change the arithmetic in ways the decoder lacks: the key, its harmless value, the feature.
const UNSUPPORTED_KEYS: &[(&str, &[f32], &str)] = &[
    ("expert_count", &[0.0], "a mixture of experts"),
    ("attention.max_alibi_bias", &[0.0], "ALiBi"),
    ("attention.clamp_kqv", &[0.0], "clamped attention"),
    ("attention.scale", &[0.0], "its own attention scale"),
    ("attn_logit_softcapping", &[0.0], "soft-capped attention"),
    ("final_logit_softcapping", &[0.0], "soft-capped logits"),
    ("embedding_scale", &[0.0, 1.0], "scaled embeddings"),
    ("residual_scale", &[0.0, 1.0], "scaled residuals"),
    ("logit_scale", &[0.0, 1.0], "scaled logits"),
    ("rope.scaling.alpha", &[0.0], "NTK RoPE scaling"),
    ("rope.scaling.yarn_log_multiplier", &[0.0], "DeepSeek's variant of YaRN"),
    ("rope.scaling.yarn_ext_factor", &[-1.0, 1.0], "partial YaRN extrapolation"),
];

/// The sizes and settings of a decoder.
#[derive(Clone, Debug)]
pub struct Config {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// The number of layers that run.
    pub layers: usize,
    /// The length of an embedding.
    pub width: usize,
    /// The width inside a feed-forward block.
    pub ffn_width: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key heads, and of value heads.
    pub kv_heads: usize,
    /// The length of a head.
    pub head_dim: usize,
    /// The number of tokens, and so of logits.
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context_length: usize,
    /// Layers after the last that only draft further tokens, and are not run.
    pub(crate) draft_layers: usize,
    pub(crate) epsilon: f32,
    pub(crate) activation: Activation,
    pub(crate) rope: Rope,
}

impl Config {
    /// Reads and checks the standard keys.
    pub(crate) fn read(
        architecture: &'static str,
        keys: Keys,
        activation: Activation,
        pairing: Pairing,
    ) -> Result<Self, Fault> {
        let blocks = keys.count("block_count", MAX_LAYERS, None)?;
        let draft_layers = keys.get("nextn_predict_layers")?.unwrap_or(0);
        if draft_layers >= blocks {
            return Err(keys
                .invalid("nextn_predict_layers", format!("less than the {blocks} layers"))
                .into());
        }
        let context_length = keys.count("context_length", MAX_CONTEXT, None)?;
        refuse_unsupported(keys, context_length)?;

        let width = keys.count("embedding_length", MAX_WIDTH, None)?;
        let heads = keys.count("attention.head_count", MAX_HEADS, None)?;
        let kv_heads = keys.count("attention.head_count_kv", MAX_HEADS, Some(heads))?;
        if !heads.is_multiple_of(kv_heads) {
            return Err(keys
                .invalid("attention.head_count_kv", format!("a divisor of the {heads} heads"))
                .into());
        }
        let head_dim = keys.count("attention.key_length", MAX_HEAD_DIM, Some(width / heads))?;
        let value_dim = keys.count("attention.value_length", MAX_HEAD_DIM, Some(head_dim))?;
        if value_dim != head_dim {
            return unsupported!("a value_length of {value_dim} beside a key_length of {head_dim}");
        }
        const EPSILON: &str = "attention.layer_norm_rms_epsilon";
        let epsilon = keys.get(EPSILON)?.filter(|epsilon| (0.0..1.0).contains(epsilon));

        Ok(Self {
            architecture,
            layers: blocks - draft_layers,
            width,
            ffn_width: keys.count("feed_forward_length", MAX_WIDTH, None)?,
            heads,
            kv_heads,
            head_dim,
            vocabulary: keys.metadata.require::<&kvern_files::Strings>("tokenizer.ggml.tokens")?.len(),
            context_length,
            draft_layers,
            epsilon: epsilon.ok_or_else(|| keys.invalid(EPSILON, "a number from 0 to 1"))?,
            activation,
            rope: Rope::read(keys, head_dim, context_length, pairing)?,
        })
    }

    /// The number of key elements that one token adds to the cache over all layers; as many values go with them.
    pub fn keys_per_token(&self) -> usize {
        self.layers * self.kv_heads * self.head_dim
    }
}

fn refuse_unsupported(keys: Keys, context_length: usize) -> Result<(), Fault> {
    for &(key, harmless, feature) in UNSUPPORTED_KEYS {
        if let Some(value) = keys.get::<f32>(key)?.filter(|value| !harmless.contains(value)) {
            return unsupported!("{feature} ({} is {value})", keys.name(key));
        }
    }
    const WINDOW: &str = "attention.sliding_window";
    if let Some(window) = keys.get(WINDOW)?.filter(|window| (1..context_length).contains(window)) {
        return unsupported!("a sliding window ({} is {window})", keys.name(WINDOW));
    }
    if keys.get("attention.causal")? == Some(false) {
        return unsupported!("bidirectional attention ({} is false)", keys.name("attention.causal"));
    }
    match keys.get::<&str>("hidden_activation")? {
        None | Some("silu" | "swish" | "swiglu") => Ok(()),
        Some(other) => unsupported!("the activation {other:?}"),
    }
}
