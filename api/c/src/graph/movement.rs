//! Ops that convert and rearrange elements.

use super::draft::make;
use super::{kvern_graph, kvern_tensor};
use crate::dtype::{element_type, kvern_dtype};

/// The elements as a new, contiguous tensor: indices as KVERN_I32, and anything else as KVERN_F32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_copy(graph: *mut kvern_graph, x: kvern_tensor) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.copy())) }
}

/// The elements rounded to another type: towards zero for KVERN_I32, and in blocks for a quantised one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_cast(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    dtype: kvern_dtype,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.cast(element_type(dtype)?))) }
}

/// One number in the shape of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_fill(graph: *mut kvern_graph, x: kvern_tensor, value: f32) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.fill(value))) }
}

/// `a` followed by `b` along an axis that is no count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_concat(
    graph: *mut kvern_graph,
    a: kvern_tensor,
    b: kvern_tensor,
    axis: usize,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(a)?.concat(g.tensor(b)?, axis))) }
}

/// `x` with `value` put `before` times at the start of an axis, and `after` times at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_pad(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    axis: usize,
    before: usize,
    after: usize,
    value: f32,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.pad(axis, [before, after], value))) }
}

/// The rows of a matrix at `indices`, of any shape, as [..indices, columns].
/// A quantised weight is widened only where it is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_gather(
    graph: *mut kvern_graph,
    matrix: kvern_tensor,
    indices: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(matrix)?.gather(g.tensor(indices)?))) }
}

/// A matrix with each of `rows` [..indices, columns] added to the row that its index names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_scatter_add(
    graph: *mut kvern_graph,
    matrix: kvern_tensor,
    indices: kvern_tensor,
    rows: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(matrix)?.scatter_add(g.tensor(indices)?, g.tensor(rows)?))) }
}

/// The elements of each row of `x` [.., n] at that row of `indices` [.., k].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_take(
    graph: *mut kvern_graph,
    x: kvern_tensor,
    indices: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(x)?.take(g.tensor(indices)?))) }
}

/// The next version of a parameter or variable, which holds `values`, broadcast to its shape.
/// `state` can no longer be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_assign(
    graph: *mut kvern_graph,
    state: kvern_tensor,
    values: kvern_tensor,
) -> kvern_tensor {
    // SAFETY: by the header's rules.
    unsafe { make(graph, |g| Ok(g.tensor(state)?.assign(g.tensor(values)?))) }
}
