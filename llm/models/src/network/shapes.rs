//! Views that most blocks need.

use kvern_graph::Tensor;

/// The length of the last axis.
pub(crate) fn columns(x: Tensor) -> usize {
    x.shape().last().map_or(1, |dim| dim.max())
}

/// Consecutive parts of an axis.
pub(crate) fn split<const N: usize>(x: Tensor<'_>, axis: usize, lens: [usize; N]) -> [Tensor<'_>; N] {
    let mut end = 0;
    lens.map(|len| {
        end += len;
        x.slice(axis, end - len..end)
    })
}

/// Rows as `[rows, head, dim]`.
pub(crate) fn as_heads(x: Tensor<'_>, dim: usize) -> Tensor<'_> {
    x.reshape((x.shape()[0], columns(x) / dim, dim))
}
