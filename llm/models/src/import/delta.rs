//! The tensors and keys of models with Gated DeltaNet layers.

use super::importer::Importer;
use super::json::Json;
use super::names::{decay_rates, taps};
use super::table::{Row, plus_one, same};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS};
use crate::error::Fault;
use crate::tensor::LazyTensor;

/// These models store a norm as one less than its weight.
pub(crate) const NORMS: &[Row] = &[
    ("norm", "output_norm", plus_one),
    ("layers.#.input_layernorm", "attn_norm", plus_one),
    ("layers.#.post_attention_layernorm", "post_attention_norm", plus_one),
    ("layers.#.self_attn.q_norm", "attn_q_norm", plus_one),
    ("layers.#.self_attn.k_norm", "attn_k_norm", plus_one),
];

/// A layer whose value heads are tiled in GGUF.
pub(crate) const TILED: &[Row] = &[
    ("layers.#.linear_attn.in_proj_qkv", "attn_qkv", tile_values::<0>),
    ("layers.#.linear_attn.in_proj_z", "attn_gate", tile_values::<0>),
    ("layers.#.linear_attn.in_proj_a", "ssm_alpha", tile_gates),
    ("layers.#.linear_attn.in_proj_b", "ssm_beta", tile_gates),
    ("layers.#.linear_attn.dt_bias", "ssm_dt.bias", tile_gates),
    ("layers.#.linear_attn.A_log", "ssm_a", |logs, config| tile_gates(decay_rates(logs, config)?, config)),
    ("layers.#.linear_attn.conv1d", "ssm_conv1d", |weight, config| {
        tile_values::<0>(taps(weight, config)?, config)
    }),
    ("layers.#.linear_attn.norm", "ssm_norm", same),
    ("layers.#.linear_attn.out_proj", "ssm_out", tile_values::<1>),
];

/// One whose value heads stay grouped by their key head.
pub(crate) const GROUPED: &[Row] = &[
    ("layers.#.linear_attn.in_proj_qkvz", "attn_qkv", |all, config| Heads::of(config)?.convolved(all)),
    ("layers.#.linear_attn.in_proj_qkvz", "attn_gate", |all, config| Heads::of(config)?.gate(all)),
    ("layers.#.linear_attn.in_proj_ba", "ssm_ba", same),
    ("layers.#.linear_attn.dt_bias", "ssm_dt.bias", same),
    ("layers.#.linear_attn.A_log", "ssm_a", decay_rates),
    ("layers.#.linear_attn.conv1d", "ssm_conv1d", taps),
    ("layers.#.linear_attn.norm", "ssm_norm", same),
    ("layers.#.linear_attn.out_proj", "ssm_out", same),
];

/// The heads of a layer. One weight may hold, for each key head in turn, its query, its key, and its value heads' values
/// and then their gates.
pub(crate) struct Heads {
    pub keys: usize,
    pub values: usize,
    pub dim: usize,
}

impl Heads {
    fn of(config: &Json) -> Result<Self, Fault> {
        Ok(Self {
            keys: config.count("linear_num_key_heads", MAX_HEADS)? as usize,
            values: config.count("linear_num_value_heads", MAX_HEADS)? as usize,
            dim: config.count("linear_value_head_dim", MAX_HEAD_DIM)? as usize,
        })
    }

    /// All the queries of such a weight, then the keys, then the values.
    pub fn convolved(&self, all: LazyTensor) -> Result<LazyTensor, Fault> {
        self.select(all, &[(0, 1), (1, 1), (2, self.group())])
    }

    pub fn gate(&self, all: LazyTensor) -> Result<LazyTensor, Fault> {
        self.select(all, &[(2 + self.group(), self.group())])
    }

    fn group(&self) -> usize {
        self.values / self.keys
    }

    /// Each of `parts` is the first head and the number of heads to take from every key head's share.
    fn select(&self, all: LazyTensor, parts: &[(usize, usize)]) -> Result<LazyTensor, Fault> {
        let (share, dim) = (2 + 2 * self.group(), self.dim);
        if all.len(0)? != self.keys * share * dim {
            return Err(all.misfit());
        }
        let rows = parts.iter().flat_map(|&(first, len)| {
            (0..self.keys)
                .map(move |key| key * share + first)
                .flat_map(move |head| head * dim..(head + len) * dim)
        });
        all.select(0, rows)
    }

    /// Reorders the value heads that end an axis. transformers keeps those of one key head together, and GGUF has
    /// the first of each, then the second.
    fn tile(&self, tensor: LazyTensor, axis: usize) -> Result<LazyTensor, Fault> {
        let Self { keys, values, dim } = *self;
        let start = tensor.len(axis)?.checked_sub(values * dim).ok_or_else(|| tensor.misfit())?;
        if values == keys {
            return Ok(tensor);
        }
        let sources = (0..values).map(|head| start + (head % keys * self.group() + head / keys) * dim);
        tensor.select(axis, (0..start).chain(sources.flat_map(|first| first..first + dim)))
    }
}

fn tile_values<const AXIS: usize>(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    Heads::of(config)?.tile(tensor, AXIS)
}

fn tile_gates(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    Heads { dim: 1, ..Heads::of(config)? }.tile(tensor, 0)
}

impl Importer<'_> {
    /// The keys of a decoder that has these layers among those with attention.
    pub fn gated_delta_decoder(&mut self) -> Result<(), Fault> {
        self.decoder()?;
        self.partial_rope()?;
        self.expect("hidden_act", "silu".to_owned())?;
        self.copy::<u32>(&[
            ("linear_conv_kernel_dim", "ssm.conv_kernel"),
            ("linear_key_head_dim", "ssm.state_size"),
            ("linear_num_key_heads", "ssm.group_count"),
            ("linear_num_value_heads", "ssm.time_step_rank"),
            ("full_attention_interval", "full_attention_interval"),
            ("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
        ])?;
        let heads = Heads::of(&self.config)?;
        self.set("ssm.inner_size", (heads.values * heads.dim) as u32);
        let types = [("linear_attention", true), ("full_attention", false), ("indexed_attention", false)];
        if let Some(recurs) = self.layer_types(&types)? {
            // Older readers know only the interval.
            let period = recurs.iter().position(|recurs| !recurs).unwrap_or(recurs.len()) + 1;
            self.set("full_attention_interval", period as u32);
            self.set("attention.recurrent_layers", recurs);
        }
        Ok(())
    }
}
