//! What a tensor's name says about how it may be stored. The lists are llama.cpp's.

/// Parts of the names of matrices that are tiny, steer the model or never meet a matmul.
const DELICATE: &[&str] = &[
    "_norm.weight",
    "ffn_gate_inp",
    "position_embd",
    "patch_embd",
    "token_types",
    "conv1d",
    "shortconv.conv",
    "attn_rel_b",
];

/// Whether a tensor is a matrix, or a stack of them, that may lose precision. One row is no matrix.
pub(crate) fn is_roundable(name: &str, shape: &[usize]) -> bool {
    shape.iter().rev().skip(1).any(|&len| len > 1)
        && name.ends_with(".weight")
        && !DELICATE.iter().any(|part| name.contains(part))
}
