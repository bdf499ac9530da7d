//! What a tensor's name says about how it may be stored. The lists are llama.cpp's.

/// Parts of the names of matrices that are tiny, steer the model or never meet a product.
const DELICATE: &[&str] = &[
    "_norm.weight",
    "ffn_gate_inp",
    "position_embd",
    "token_types",
    "ssm_conv1d",
    "shortconv.conv.weight",
    "altup",
    "laurel",
    "indexer.proj",
    "attn_rel_b.weight",
    "time_mix_first",
    "time_mix_lerp_fused",
    "time_mix_decay_w",
    "time_mix_w0.",
    "time_mix_w1.",
    "time_mix_w2.",
    "time_mix_v0.",
    "time_mix_v1.",
    "time_mix_v2.",
    "time_mix_a0.",
    "time_mix_a1.",
    "time_mix_a2.",
    "time_mix_g1.",
    "time_mix_g2.",
];

/// Whether a tensor is a matrix, or a stack of them, that may lose precision.
pub(crate) fn is_roundable(name: &str, shape: &[usize]) -> bool {
    shape.len() > 1 && name.ends_with(".weight") && !DELICATE.iter().any(|part| name.contains(part))
}

/// The number of the layer that a tensor belongs to.
pub(crate) fn layer(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
}
