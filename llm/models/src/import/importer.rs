//! From transformers' `config.json` to GGUF's keys.

use std::fmt::Debug;
use std::path::Path;

use kvern_files::{Metadata, Value};
use serde::de::DeserializeOwned;

use super::json::Json;
use crate::bounds::{MAX_CONTEXT, MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::error::{Fault, invalid, unsupported};
use crate::weights::Weights;

/// Required counts: the key in `config.json`, the key in GGUF and the limit.
const COUNTS: &[(&str, &str, usize)] = &[
    ("num_hidden_layers", "block_count", MAX_LAYERS),
    ("max_position_embeddings", "context_length", MAX_CONTEXT),
    ("hidden_size", "embedding_length", MAX_WIDTH),
    ("num_attention_heads", "attention.head_count", MAX_HEADS),
];

/// Optional counts, which are checked under their GGUF keys. Of two for one key, the later wins.
const OPTIONAL_COUNTS: &[(&str, &str)] = &[
    ("intermediate_size", "feed_forward_length"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("num_experts", "expert_count"),
    ("num_local_experts", "expert_count"),
    ("n_routed_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
];

/// A flag in `config.json`, and the ending of tensors that are present exactly when it is set.
const BIASES: &[(&str, &str)] = &[("attention_bias", ".attn_q.bias"), ("mlp_bias", ".ffn_up.bias")];

pub(crate) const TIED: &str = "tie_word_embeddings";

/// A folder whose tensors have their GGUF names, and whose keys are being written.
pub(crate) struct Importer<'a> {
    pub folder: &'a Path,
    /// The text model's configuration, with its class's defaults.
    pub config: Json,
    /// The tokenizer's keys.
    pub vocabulary: &'a Metadata,
    pub metadata: &'a mut Metadata,
    pub weights: Weights,
    /// The prefix of the model's own keys.
    pub architecture: &'static str,
}

/// The width divided among the heads.
fn head_share(config: &Json) -> Result<usize, Fault> {
    let share = config.count("hidden_size", MAX_WIDTH)? / config.count("num_attention_heads", MAX_HEADS)?;
    Ok(share as usize)
}

/// The length of a head.
pub(crate) fn head_dim(config: &Json) -> Result<usize, Fault> {
    let head_dim = config.get("head_dim")?.unwrap_or(head_share(config)?);
    if !(head_dim.is_multiple_of(2) && (2..=MAX_HEAD_DIM).contains(&head_dim)) {
        return invalid!(
            "config.json: head_dim is {head_dim}, but must be even and from 2 to {MAX_HEAD_DIM}"
        );
    }
    Ok(head_dim)
}

impl Importer<'_> {
    /// Settles what every architecture has, once it has written its own keys.
    pub fn finish(mut self) -> Result<Weights, Fault> {
        self.settle_head()?;
        self.check_biases()?;
        self.count_draft_layers()?;
        Ok(self.weights)
    }

    /// Writes a key under the architecture's prefix.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    /// Writes those keys of `config.json` that are present under their GGUF names.
    pub fn copy<T: DeserializeOwned + Into<Value>>(&mut self, keys: &[(&str, &str)]) -> Result<(), Fault> {
        for (from, to) in keys {
            if let Some(value) = self.config.get::<T>(from)? {
                self.set(to, value);
            }
        }
        Ok(())
    }

    /// Refuses a setting that GGUF has no key for, unless it has the usual value.
    pub fn expect<T: DeserializeOwned + PartialEq + Debug>(&self, key: &str, usual: T) -> Result<(), Fault> {
        match self.config.get::<T>(key)? {
            Some(other) if other != usual => unsupported!("{key} set to {other:?} in config.json"),
            _ => Ok(()),
        }
    }

    pub fn layers(&self) -> Result<usize, Fault> {
        Ok(self.config.count("num_hidden_layers", MAX_LAYERS)? as usize)
    }

    /// The keys that every architecture has.
    pub fn sizes(&mut self) -> Result<(), Fault> {
        for &(from, to, max) in COUNTS {
            self.set(to, self.config.count(from, max)?);
        }
        self.copy::<u32>(OPTIONAL_COUNTS)?;
        self.copy::<String>(&[
            ("hidden_act", "hidden_activation"),
            ("hidden_activation", "hidden_activation"),
        ])
    }

    /// The keys of a decoder with RMS norms, apart from those of its RoPE.
    pub fn decoder(&mut self) -> Result<(), Fault> {
        self.sizes()?;
        self.expect("rope_interleaved", false)?;
        self.expect("is_causal", true)?;
        self.set("attention.layer_norm_rms_epsilon", self.config.get("rms_norm_eps")?.unwrap_or(1e-6_f32));
        self.head_lengths("", head_dim(&self.config)?);
        if self.config.get("use_sliding_window")? != Some(false) {
            self.copy::<u32>(&[("sliding_window", "attention.sliding_window")])?;
            if let Some(pattern) =
                self.layers_of_type("sliding_attention")?.filter(|_| self.has("attention.sliding_window"))
            {
                self.set("attention.sliding_window_pattern", pattern);
            }
        }
        Ok(())
    }

    /// Where a window is used at all and no list says where, the first `max_window_layers` do without it.
    pub fn window_after_first_layers(&mut self) -> Result<(), Fault> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        if self.has("attention.sliding_window") && !self.has(PATTERN) {
            let first: usize = self.config.require("max_window_layers")?;
            self.set(PATTERN, (0..self.layers()?).map(|layer| layer >= first).collect::<Vec<_>>());
        }
        Ok(())
    }

    /// Writes the scale of attention that `query_pre_attn_scalar` gives, unless readers would assume it: by a head's
    /// share of the width if `by_share`, and else by its length.
    pub fn query_scalar(&mut self, by_share: bool) -> Result<(), Fault> {
        let implied = if by_share { head_share(&self.config)? } else { head_dim(&self.config)? };
        let given: f32 = self.config.require("query_pre_attn_scalar")?;
        if given != implied as f32 {
            self.set("attention.scale", given.sqrt().recip());
        }
        Ok(())
    }

    pub fn head_lengths(&mut self, suffix: &str, dim: usize) {
        for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
            self.set(&format!("{key}{suffix}"), dim as u32);
        }
    }

    /// Which layers are of this type, if `config.json` lists them. The others must attend to everything.
    pub fn layers_of_type(&self, wanted: &str) -> Result<Option<Vec<bool>>, Fault> {
        self.layer_types(&[(wanted, true), ("full_attention", false)])
    }

    pub fn has(&self, key: &str) -> bool {
        self.metadata.value(&format!("{}.{key}", self.architecture)).is_some()
    }

    /// GGUF ties the head to the embeddings by leaving it out; transformers says so, and may save either one.
    fn settle_head(&mut self) -> Result<(), Fault> {
        if self.config.get(TIED)? != Some(true) {
            if !self.weights.has("output.weight") && !self.has("pooling_type") {
                return invalid!(
                    "tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings"
                );
            }
        } else if !self.weights.has("token_embd.weight")
            && let Some(head) = self.weights.tensors.shift_remove("output.weight")
        {
            self.weights.insert("token_embd.weight", head);
        }
        Ok(())
    }

    fn check_biases(&self) -> Result<(), Fault> {
        for (flag, ending) in BIASES {
            match (self.config.get(flag)?, self.weights.tensors.keys().any(|name| name.ends_with(ending))) {
                (Some(true), false) => {
                    return invalid!("config.json sets {flag}, but the weights have no such bias");
                }
                (Some(false), true) => {
                    return invalid!("config.json does not set {flag}, but the weights have that bias");
                }
                _ => {}
            }
        }
        Ok(())
    }
}
