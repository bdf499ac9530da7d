//! Other ways to look at a tensor, which cost nothing.

use super::draft::make;
use super::{kvern_dim, kvern_graph, kvern_tensor};
use crate::pointers::array;

/// The same elements in another shape, copied first if they are not contiguous.
/// Only the first axis of either shape may be a count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_reshape(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.reshape(g.shape(shape, rank)?))) }
}

/// The axes in another order: axis `i` of the result is axis `axes[i]` of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_permute(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    axes: *const usize,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.permute(array(axes, rank, "axes")?))) }
}

/// The last two axes swapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_transpose(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.transpose())) }
}

/// The part of an axis from `start` to just before `end`. The axis may not be a count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_slice(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    axis: usize,
    start: usize,
    end: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.slice(axis, start..end))) }
}

/// The same elements with a new axis of length 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_unsqueeze(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    axis: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.unsqueeze(axis))) }
}

/// The same elements without an axis of length 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_squeeze(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    axis: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.squeeze(axis))) }
}

/// The elements repeated to fill a shape, by NumPy's rules.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_broadcast(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    shape: *const kvern_dim,
    rank: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.broadcast(g.shape(shape, rank)?))) }
}
