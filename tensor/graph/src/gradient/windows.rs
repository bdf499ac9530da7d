//! The transpose of a view: from a gradient in its shape to one in the shape of the value that it shows.

use std::cmp::Reverse;

use crate::{Shape, Tensor, View};

/// Views overlap themselves only where they broadcast. Apart from that, each is a box of the value whose
/// axes nest when they are sorted by stride.
pub fn onto_value<'g>(mut gradient: Tensor<'g>, view: &View, value: Shape) -> Tensor<'g> {
    let mut axes: Vec<usize> = (0..view.shape.len()).collect();
    let is_real = |axis: &usize| view.shape[*axis].max() > 1 && view.strides[*axis] > 0;
    for &axis in axes.iter().filter(|&axis| view.shape[*axis].max() > 1 && !is_real(axis)) {
        gradient = gradient.sum(axis);
    }
    // Axes of length 1 stay in place, so that a view with nothing to undo adds no copy.
    let mut nested: Vec<usize> = axes.iter().copied().filter(is_real).collect();
    nested.sort_by_key(|&axis| Reverse(view.strides[axis]));
    axes.iter_mut().filter(|axis| is_real(axis)).zip(&nested).for_each(|(place, &axis)| *place = axis);
    gradient = gradient.permute(&axes);

    // From the inside out, each run of elements is padded to the stride of the next axis.
    let (mut runs, mut run) = (gradient.shape().max_len(), 1);
    if runs == value.max_len() {
        return gradient.reshaped(value);
    }
    for &axis in nested.iter().rev() {
        let (len, stride) = (view.shape[axis].max(), view.strides[axis]);
        gradient = gradient.reshape([runs, run]).pad(1, [0, stride - run], 0.0);
        (runs, run) = (runs / len, len * stride);
    }
    let kept = run.min(value.max_len() - view.offset);
    let margins = [view.offset, value.max_len() - view.offset - kept];
    gradient.reshape([run]).slice(0, 0..kept).pad(0, margins, 0.0).reshape(value)
}

impl Tensor<'_> {
    /// In this shape, without the copy that `reshape` makes of a strided tensor that already has it.
    pub(super) fn reshaped(self, shape: Shape) -> Self {
        if self.shape() == shape { self } else { self.reshape(shape) }
    }
}
