//! Views: other ways to look at a value, which cost nothing and are not nodes.

use std::ops::Range;

use kvern_quant::DType;

use crate::builder::require;
use crate::{Dim, MAX_RANK, Origin, Shape, Tensor, ValueId};

/// A strided window on a value, measured in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The value shown.
    pub value: ValueId,
    /// The dimensions of the window.
    pub shape: Shape,
    /// The distance between neighbours on each axis; 0 where it is broadcast.
    pub strides: Vec<usize>,
    /// The position of the first element.
    pub offset: usize,
}

impl View {
    /// All of a value of this shape.
    pub fn whole(value: ValueId, shape: Shape) -> Self {
        Self { value, strides: shape.strides(), shape, offset: 0 }
    }

    /// Whether the strides are row-major for the view's own shape.
    pub fn is_contiguous(&self) -> bool {
        let strides = self.strides.iter().zip(self.shape.strides());
        strides.zip(self.shape.iter()).all(|((&stride, wanted), dim)| stride == wanted || dim.max() == 1)
    }

    /// The number of rows, which run along the last axis, in a run with these counts.
    pub fn rows(&self, counts: &[usize]) -> usize {
        self.shape[..self.shape.len() - 1].iter().map(|dim| dim.at(counts)).product()
    }

    /// The length of a row and the distance between its elements.
    pub fn columns(&self, counts: &[usize]) -> (usize, usize) {
        let last = self.shape.len() - 1;
        (self.shape[last].at(counts), self.strides[last])
    }

    /// The position of a row's first element.
    pub fn row_start(&self, mut row: usize, counts: &[usize]) -> usize {
        let mut start = self.offset;
        for (dim, stride) in self.shape.iter().zip(&self.strides).rev().skip(1) {
            let len = dim.at(counts);
            start += row % len * stride;
            row /= len;
        }
        start
    }
}

impl<'g> Tensor<'g> {
    /// The same elements in another shape, copied first if they are not contiguous.
    /// Only the first axis of either shape may depend on a count.
    #[track_caller]
    pub fn reshape(self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let source = if self.view().is_contiguous() { self } else { self.copy() };
        source.derive("reshape", |view| {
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
            view.shape.insert(axis, 1.into());
            view.strides.insert(axis, 0);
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

    /// Views only show `F32` and `I32` elements, so a weight of another type is widened first.
    #[track_caller]
    fn derive(self, op: &'static str, change: impl FnOnce(View) -> Result<View, String>) -> Self {
        self.builder.attempt(op, || {
            require!(!matches!(self.origin(), Origin::State { .. }), "state has no views");
            let source = if self.dtype() == DType::I32 { self } else { self.float() };
            let view = change(source.view())?;
            require!(
                (1..=MAX_RANK).contains(&view.shape.len()),
                "{} does not have 1 to {MAX_RANK} axes",
                view.shape
            );
            Ok(self.builder.tensor(view))
        })
    }
}
