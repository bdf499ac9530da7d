//! The composite ops that networks are made of.

use std::mem::MaybeUninit;

use kvern::Rotation;

use super::draft::{make, make_pair};
use super::kinds::{self, kvern_pairing, kvern_unary_kind};
use super::{kvern_graph, kvern_tensor};

/// Each row divided by its root mean square, times the vector `weight`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_rms_norm(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
    epsilon: f32,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.rms_norm(g.tensor(weight)?, epsilon))) }
}

/// Each row less its mean and divided by its deviation, times the vector `weight`, plus the vector `bias`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_layer_norm(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
    bias: kvern_tensor,
    epsilon: f32,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.layer_norm(g.tensor(weight)?, g.tensor(bias)?, epsilon))) }
}

/// The exponentials of each row, divided by their sum. An element of minus infinity gets 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_softmax(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.softmax())) }
}

/// Turns the first 2n elements of each head of `x` [rows, head, head_dim], and keeps the rest.
///
/// Pair `i` turns by the row's one of `positions` [rows] times the `i`th of `frequencies` [n]. It is also
/// stretched by `magnitude`, which is 1 except in scalings such as YaRN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_rope(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    positions: kvern_tensor,
    frequencies: kvern_tensor,
    magnitude: f32,
    pairing: kvern_pairing,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            let rotation = Rotation::new(g.tensor(positions)?, g.tensor(frequencies)?) * magnitude;
            Ok(g.tensor(x)?.rope(rotation, kinds::pairing(pairing)?))
        })
    }
}

/// The activation of `gate`, times `up`. That is KVERN_UNARY_SILU, _GELU, _GELU_TANH, _RELU or _SIGMOID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_glu(
    graph: *mut kvern_graph,
    gate: kvern_tensor,
    up: kvern_tensor,
    activation: kvern_unary_kind,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(gate)?.glu(g.tensor(up)?, kinds::activation(activation)?))) }
}

/// Softmax attention of `queries` [.., head, rows, key_dim] over `keys` [.., kv_head, n, key_dim] and `values`
/// [.., kv_head, n, value_dim]. Consecutive query heads share a key and value head.
///
/// Dot products are multiplied by `scale`. Unless it is 0, `mask` is broadcast to [.., head, rows, n] and added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_attention(
    graph: *mut kvern_graph,
    queries: kvern_tensor,
    keys: kvern_tensor,
    values: kvern_tensor,
    mask: kvern_tensor,
    scale: f32,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe {
        make(graph, |g| {
            Ok(g.tensor(queries)?.attention(g.tensor(keys)?, g.tensor(values)?, g.optional(mask)?, scale))
        })
    }
}

/// The weights of the `k` likeliest experts in each row of `logits`. `experts` receives their positions.
/// The weights are a softmax over those `k` if they are to be `normalized`, and otherwise over all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_route(
    graph: *mut kvern_graph,
    logits: kvern_tensor,
    k: usize,
    normalized: bool,
    experts: Option<&mut MaybeUninit<kvern_tensor>>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make_pair(graph, experts, "experts", |g| Ok(g.tensor(logits)?.route(k, normalized))) }
}

/// Minus the log-probability that each row of `logits` [.., class] gives its one of `labels` [..].
/// The result has the shape of `labels`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_cross_entropy(
    graph: *mut kvern_graph,
    logits: kvern_tensor,
    labels: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(logits)?.cross_entropy(g.tensor(labels)?))) }
}
