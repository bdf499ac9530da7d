//! The tensors of latent attention.
//!
//! transformers has one weight that makes every head's key and value from the latent. GGUF has two, with a matrix for
//! each head, and the keys' is transposed.

use super::json::Json;
use super::table::{Row, same};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS};
use crate::error::Fault;
use crate::tensor::LazyTensor;

pub(crate) const TENSORS: &[Row] = &[
    ("layers.#.self_attn.q_a_proj", "attn_q_a", same),
    ("layers.#.self_attn.q_a_layernorm", "attn_q_a_norm", same),
    ("layers.#.self_attn.q_b_proj", "attn_q_b", same),
    ("layers.#.self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", same),
    ("layers.#.self_attn.kv_a_layernorm", "attn_kv_a_norm", same),
    ("layers.#.self_attn.kv_b_proj", "attn_k_b", |both, config| Heads::of(config)?.keys(both)),
    ("layers.#.self_attn.kv_b_proj", "attn_v_b", |both, config| Heads::of(config)?.values(both)),
];

/// The rows of the one weight: for each head, those of its key and then those of its value.
pub(crate) struct Heads {
    pub count: usize,
    pub key_rows: usize,
    pub value_rows: usize,
}

impl Heads {
    fn of(config: &Json) -> Result<Self, Fault> {
        Ok(Self {
            count: config.count("num_attention_heads", MAX_HEADS)? as usize,
            key_rows: config.count("qk_nope_head_dim", MAX_HEAD_DIM)? as usize,
            value_rows: config.count("v_head_dim", MAX_HEAD_DIM)? as usize,
        })
    }

    pub fn keys(&self, both: LazyTensor) -> Result<LazyTensor, Fault> {
        // The elements of a block cannot be parted.
        let both = if both.entry.dtype().is_some_and(|dtype| dtype.is_quantised()) {
            both.map(|x| x)?
        } else {
            both
        };
        self.rows(both, 0, self.key_rows)?.transpose()
    }

    pub fn values(&self, both: LazyTensor) -> Result<LazyTensor, Fault> {
        self.rows(both, self.key_rows, self.value_rows)
    }

    /// The same rows of each head, as `[head, len, latent]`.
    fn rows(&self, both: LazyTensor, first: usize, len: usize) -> Result<LazyTensor, Fault> {
        let stride = self.key_rows + self.value_rows;
        let &[rows, latent] = &both.entry.shape[..] else { return Err(both.misfit()) };
        if rows != self.count * stride {
            return Err(both.misfit());
        }
        let starts = (0..self.count).map(|head| head * stride + first);
        let mut part = both.select(0, starts.flat_map(|start| start..start + len))?;
        part.entry.shape = vec![self.count, len, latent];
        Ok(part)
    }
}
