//! Elementwise ops, reductions and matmuls.

use std::mem::MaybeUninit;

use super::draft::{make, make_pair};
use super::kinds::{binary, kvern_binary_kind, kvern_reduce_kind, kvern_unary_kind, reduce, unary};
use super::{kvern_graph, kvern_tensor};

/// A function of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_unary(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    kind: kvern_unary_kind,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| unary(g.tensor(x)?, kind)) }
}

/// A function of each pair of elements, with broadcasting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_binary(
    graph: *mut kvern_graph,
    a: kvern_tensor,
    kind: kvern_binary_kind,
    b: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| binary(g.tensor(a)?, kind, g.tensor(b)?)) }
}

/// Each element times a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_scale(graph: *mut kvern_graph, x: kvern_tensor, factor: f32) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)? * factor)) }
}

/// `then` where `condition` is not zero and `otherwise` where it is, with broadcasting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_select(
    graph: *mut kvern_graph,
    condition: kvern_tensor,
    then: kvern_tensor,
    otherwise: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(condition)?.select(g.tensor(then)?, g.tensor(otherwise)?))) }
}

/// Each element held between two bounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_clamp(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    least: f32,
    most: f32,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.clamp(least, most))) }
}

/// A fold along an axis, which is kept at length 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_reduce(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    kind: kvern_reduce_kind,
    axis: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| reduce(g.tensor(x)?, kind, axis)) }
}

/// The sum of all elements, as [1].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_sum_all(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.sum_all())) }
}

/// The mean of all elements, as [1].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_mean_all(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.mean_all())) }
}

/// The position (KVERN_I32) of the first of the largest elements in each row, as [.., 1].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_argmax(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.argmax())) }
}

/// The `k` largest elements of each row, largest first. `positions` receives where they are (KVERN_I32).
/// Equal elements keep their order, and NaN ranks highest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_top_k(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    k: usize,
    positions: Option<&mut MaybeUninit<kvern_tensor>>,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make_pair(graph, positions, "positions", |g| Ok(g.tensor(x)?.top_k(k))) }
}

/// The products of the matrices in the last two axes, [.., m, k] by [.., k, n]. The other axes are broadcast.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_matmul(
    graph: *mut kvern_graph,
    a: kvern_tensor,
    b: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(a)?.matmul(g.tensor(b)?))) }
}

/// Multiplies each row of `x` [.., in] by the transpose of `weight` [out, in].
///
/// A whole weight of any type is packed for speed. If it is quantised, the rows are rounded to 8 bits in blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_linear(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weight: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.linear(g.tensor(weight)?))) }
}

/// kvern_linear with the matrix of the weight `weights` [expert, out, in] that each of `experts` [rows, k] picks.
///
/// `x` is [rows, k, in], or [rows, 1, in] to give each of a row's experts the same input. The result is
/// [rows, k, out], and has no gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_expert_linear(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    weights: kvern_tensor,
    experts: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.expert_linear(g.tensor(weights)?, g.tensor(experts)?))) }
}
