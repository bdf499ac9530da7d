//! The names that most decoders have in transformers.

use super::importer::head_dim;
use super::json::Json;
use super::table::{Row, plus_one, same};
use crate::error::Fault;
use crate::tensor::LazyTensor;

pub(crate) const DECODER: &[Row] = &[
    ("embed_tokens", "token_embd", same),
    ("layers.#.input_layernorm", "attn_norm", same),
    ("layers.#.self_attn.q_proj", "attn_q", same),
    ("layers.#.self_attn.k_proj", "attn_k", same),
    ("layers.#.self_attn.v_proj", "attn_v", same),
    ("layers.#.self_attn.o_proj", "attn_output", same),
    ("layers.#.post_attention_layernorm", "ffn_norm", same),
    ("layers.#.mlp.gate_proj", "ffn_gate", same),
    ("layers.#.mlp.up_proj", "ffn_up", same),
    ("layers.#.mlp.down_proj", "ffn_down", same),
    ("norm", "output_norm", same),
    ("lm_head", "output", same),
];

pub(crate) const HEAD_NORMS: &[Row] =
    &[("layers.#.self_attn.q_norm", "attn_q_norm", same), ("layers.#.self_attn.k_norm", "attn_k_norm", same)];

/// Experts that were saved one by one, and those that were saved as one tensor with gate and up together.
pub(crate) const EXPERTS: &[Row] = &[
    ("layers.#.mlp.gate", "ffn_gate_inp", same),
    ("layers.#.mlp.experts.gate_proj.weight", "ffn_gate_exps.weight", same),
    ("layers.#.mlp.experts.up_proj.weight", "ffn_up_exps.weight", same),
    ("layers.#.mlp.experts.down_proj.weight", "ffn_down_exps.weight", same),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_gate_exps.weight", half::<0>),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_up_exps.weight", half::<1>),
    ("layers.#.mlp.experts.down_proj", "ffn_down_exps.weight", same),
];

/// The first or the second half of the rows of each matrix.
pub(crate) fn half<const WHICH: usize>(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    let axis = tensor.entry.shape.len().saturating_sub(2);
    let rows = tensor.len(axis)?;
    tensor.select(axis, WHICH * rows / 2..(WHICH + 1) * rows / 2)
}

/// An MTP head as DeepSeek and GLM save it.
pub(crate) const MTP: &[Row] = &[
    ("layers.#.enorm", "nextn.enorm", same),
    ("layers.#.hnorm", "nextn.hnorm", same),
    ("layers.#.eh_proj", "nextn.eh_proj", same),
    ("layers.#.embed_tokens", "nextn.embed_tokens", same),
    ("layers.#.shared_head.norm", "nextn.shared_head_norm", same),
    ("layers.#.shared_head.head", "nextn.shared_head_head", same),
];

/// An MTP head as Qwen saves it, whose norms are one less than their weight.
pub(crate) const MTP_PLUS_ONE: &[Row] = &[
    ("layers.#.pre_fc_norm_embedding", "nextn.enorm", plus_one),
    ("layers.#.pre_fc_norm_hidden", "nextn.hnorm", plus_one),
    ("layers.#.fc", "nextn.eh_proj", same),
    ("layers.#.norm", "nextn.shared_head_norm", plus_one),
];

/// A norm before each block and one after it, all stored as one less than their weight.
pub(crate) const SANDWICH_NORMS: &[Row] = &[
    ("norm", "output_norm", plus_one),
    ("layers.#.input_layernorm", "attn_norm", plus_one),
    ("layers.#.post_attention_layernorm", "post_attention_norm", plus_one),
    ("layers.#.pre_feedforward_layernorm", "ffn_norm", plus_one),
    ("layers.#.post_feedforward_layernorm", "post_ffw_norm", plus_one),
];

/// Queries and keys, for an architecture whose RoPE turns adjacent elements in GGUF.
pub(crate) const ADJACENT_PAIRS: &[Row] =
    &[("layers.#.self_attn.q_proj", "attn_q", pair_rows), ("layers.#.self_attn.k_proj", "attn_k", pair_rows)];

pub(crate) fn pair_rows(tensor: LazyTensor, config: &Json) -> Result<LazyTensor, Fault> {
    tensor.pair_rows(head_dim(config)?)
}

/// A shared expert behind a gate.
pub(crate) const GATED_SHARED_EXPERT: &[Row] = &[
    ("layers.#.mlp.shared_expert_gate", "ffn_gate_inp_shexp", same),
    ("layers.#.mlp.shared_expert.gate_proj", "ffn_gate_shexp", same),
    ("layers.#.mlp.shared_expert.up_proj", "ffn_up_shexp", same),
    ("layers.#.mlp.shared_expert.down_proj", "ffn_down_shexp", same),
];

/// Shared experts that have no gate, and the bias of a router that takes sigmoids.
pub(crate) const SHARED_EXPERTS: &[Row] = &[
    ("layers.#.mlp.gate.e_score_correction_bias", "exp_probs_b.bias", same),
    ("layers.#.mlp.shared_experts.gate_proj", "ffn_gate_shexp", same),
    ("layers.#.mlp.shared_experts.up_proj", "ffn_up_shexp", same),
    ("layers.#.mlp.shared_experts.down_proj", "ffn_down_shexp", same),
];

/// Experts whose weights are numbered.
pub(crate) const BLOCK_SPARSE_EXPERTS: &[Row] = &[
    ("layers.#.block_sparse_moe.gate", "ffn_gate_inp", same),
    ("layers.#.block_sparse_moe.experts.w1", "ffn_gate_exps", same),
    ("layers.#.block_sparse_moe.experts.w3", "ffn_up_exps", same),
    ("layers.#.block_sparse_moe.experts.w2", "ffn_down_exps", same),
];

/// The weight of a convolution over each channel, as `[channels, taps]` of `F32`. Its bias stays a vector.
pub(crate) fn taps(tensor: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    let mut taps = tensor.map(|tap| tap)?;
    taps.entry.shape.retain(|&len| len != 1);
    Ok(taps)
}

/// Rates of decay, which are stored as the logarithms of their magnitudes.
pub(crate) fn decay_rates(logarithms: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    logarithms.map(|log| -log.exp())
}

/// A vector as this many rows of `F32`.
pub(crate) fn as_rows(vector: LazyTensor, rows: usize) -> Result<LazyTensor, Fault> {
    let &[len] = &vector.entry.shape[..] else { return Err(vector.misfit()) };
    if !len.is_multiple_of(rows) {
        return Err(vector.misfit());
    }
    let mut matrix = vector.map(|element| element)?;
    matrix.entry.shape = vec![rows, len / rows];
    Ok(matrix)
}

/// A vector as one column of `F32`.
pub(crate) fn as_column(vector: LazyTensor, _: &Json) -> Result<LazyTensor, Fault> {
    let rows = vector.len(0)?;
    as_rows(vector, rows)
}

/// Layers whose first block is an "operator": attention or a short convolution.
pub(crate) const OPERATOR_LAYERS: &[Row] = &[
    ("layers.#.operator_norm", "attn_norm", same),
    ("layers.#.conv.in_proj", "shortconv.in_proj", same),
    ("layers.#.conv.conv", "shortconv.conv", taps),
    ("layers.#.conv.out_proj", "shortconv.out_proj", same),
    ("layers.#.ffn_norm", "ffn_norm", same),
    ("layers.#.feed_forward.w1", "ffn_gate", same),
    ("layers.#.feed_forward.w3", "ffn_up", same),
    ("layers.#.feed_forward.w2", "ffn_down", same),
];
