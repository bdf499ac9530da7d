//! Other ways to look at a value, which cost nothing and are not nodes.

use std::ops::Range;

use crate::builder::require;
use crate::{Dim, Shape, Tensor, View};

impl<'g> Tensor<'g> {
    /// The same elements in another shape, copied first if they are not contiguous.
    /// Only the first axis of either shape may depend on a count.
    #[track_caller]
    pub fn reshape(self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        self.contiguous().derive("reshape", |view| {
            require!(view.shape.holds_as_many_as(&shape), "{} cannot become {shape}", view.shape);
            Ok(View { offset: view.offset, ..View::whole(view.value, shape) })
        })
    }

    /// The axes in another order: axis `i` of the result is axis `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, axes: &[usize]) -> Self {
        self.derive("permute", |view| {
            let valid = axes.len() == view.shape.len() && (0..axes.len()).all(|axis| axes.contains(&axis));
            require!(valid, "{axes:?} is no order of the axes of {}", view.shape);
            let dims: Vec<Dim> = axes.iter().map(|&axis| view.shape[axis]).collect();
            let strides = axes.iter().map(|&axis| view.strides[axis]).collect();
            Ok(View { shape: dims.as_slice().into(), strides, ..view })
        })
    }

    /// The last two axes swapped.
    #[track_caller]
    pub fn transpose(self) -> Self {
        self.derive("transpose", |mut view| {
            let rank = view.shape.len();
            require!(rank >= 2, "{} has only one axis", view.shape);
            view.shape.0.swap(rank - 2, rank - 1);
            view.strides.swap(rank - 2, rank - 1);
            Ok(view)
        })
    }

    /// A part of an axis of constant length.
    #[track_caller]
    pub fn slice(self, axis: usize, range: Range<usize>) -> Self {
        self.derive("slice", |view| {
            let len = view.shape.get(axis).and_then(|dim| dim.constant());
            let valid = !range.is_empty() && len.is_some_and(|len| range.end <= len);
            require!(valid, "{range:?} is no part of axis {axis} of {}", view.shape);
            let offset = view.offset + range.start * view.strides[axis];
            Ok(View { shape: view.shape.with(axis, range.len()), offset, ..view })
        })
    }

    /// The same elements with a new axis of length 1.
    #[track_caller]
    pub fn unsqueeze(self, axis: usize) -> Self {
        self.derive("unsqueeze", |mut view| {
            require!(axis <= view.shape.len(), "{} has no place for an axis {axis}", view.shape);
            view.shape.0.insert(axis, 1.into());
            view.strides.insert(axis, 0);
            Ok(view)
        })
    }

    /// The same elements without an axis of length 1.
    #[track_caller]
    pub fn squeeze(self, axis: usize) -> Self {
        self.derive("squeeze", |mut view| {
            require!(
                view.shape.get(axis) == Some(&1.into()),
                "axis {axis} of {} is not of length 1",
                view.shape
            );
            view.shape.0.remove(axis);
            view.strides.remove(axis);
            Ok(view)
        })
    }

    /// The elements repeated to fill a shape, by NumPy's rules.
    #[track_caller]
    pub fn broadcast(self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        self.derive("broadcast", |view| {
            require!(
                view.shape.broadcast(&shape).as_ref() == Some(&shape),
                "{} cannot fill {shape}",
                view.shape
            );
            let new_axes = shape.len() - view.shape.len();
            let kept = |axis: usize| axis.checked_sub(new_axes).filter(|&old| view.shape[old] == shape[axis]);
            let strides =
                (0..shape.len()).map(|axis| kept(axis).map_or(0, |old| view.strides[old])).collect();
            Ok(View { shape, strides, ..view })
        })
    }

    /// An axis of constant length as two, of which the first has `parts`.
    pub(crate) fn split_axis(self, axis: usize, parts: usize) -> Self {
        self.derive("split", |mut view| {
            let len = view.shape[axis].max() / parts;
            view.shape.0.splice(axis..=axis, [parts.into(), len.into()]);
            view.strides.insert(axis, view.strides[axis] * len);
            Ok(view)
        })
    }

    /// Undoes [`split_axis`](Self::split_axis) on a contiguous tensor.
    pub(crate) fn join_axes(self, axis: usize) -> Self {
        self.derive("join", |view| {
            let mut shape = view.shape.with(axis, view.shape[axis] * view.shape[axis + 1].max());
            shape.0.remove(axis + 1);
            Ok(View { offset: view.offset, ..View::whole(view.value, shape) })
        })
    }

    /// Views only show `F32` elements and indices, so a tensor of another type is widened first.
    #[track_caller]
    fn derive(self, op: &'static str, change: impl FnOnce(View) -> Result<View, String>) -> Self {
        self.builder.attempt(op, || {
            let view = change(self.viewable().view())?;
            self.builder.check_shape(&view.shape)?;
            Ok(self.builder.tensor(view))
        })
    }
}
