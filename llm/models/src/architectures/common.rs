//! The names that most decoders have in transformers.

use crate::error::Fault;
use crate::import::{Imported, Importer, Json, Row, same};

pub(super) const DECODER: &[Row] = &[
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

pub(super) const HEAD_NORMS: &[Row] =
    &[("layers.#.self_attn.q_norm", "attn_q_norm", same), ("layers.#.self_attn.k_norm", "attn_k_norm", same)];

/// Experts that were saved one by one, and those that were saved as one tensor with gate and up together.
pub(super) const EXPERTS: &[Row] = &[
    ("layers.#.mlp.gate", "ffn_gate_inp", same),
    ("layers.#.mlp.experts.gate_proj.weight", "ffn_gate_exps.weight", same),
    ("layers.#.mlp.experts.up_proj.weight", "ffn_up_exps.weight", same),
    ("layers.#.mlp.experts.down_proj.weight", "ffn_down_exps.weight", same),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_gate_exps.weight", half::<0>),
    ("layers.#.mlp.experts.gate_up_proj", "ffn_up_exps.weight", half::<1>),
    ("layers.#.mlp.experts.down_proj", "ffn_down_exps.weight", same),
];

fn half<const WHICH: usize>(tensor: Imported, _: &Json) -> Result<Imported, Fault> {
    let rows = tensor.len(1)?;
    tensor.select(1, WHICH * rows / 2..(WHICH + 1) * rows / 2)
}

/// The keys of a decoder that has nothing unusual.
pub(super) fn keys(importer: &mut Importer) -> Result<(), Fault> {
    importer.decoder()?;
    importer.rope()
}
