//! The handle that ops are called on, and the forms that ops need their operands in.

use std::fmt;

use kvern_quant::DType;

use crate::builder::require;
use crate::{Builder, Origin, Shape, StateKind, Value, View};

/// A view of a value in a graph that is being built. Its methods and operators add ops to that graph.
///
/// Ops compute in `F32`, and widen operands of other types themselves.
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    pub(crate) builder: &'g Builder,
    pub(crate) index: usize,
}

/// A [`Tensor`], or an `f32` that stands for a tensor of any shape. Other crates cannot implement it.
pub trait Operand<'g>: ToTensor<'g> {}

impl<'g> Operand<'g> for Tensor<'g> {}

impl Operand<'_> for f32 {}

/// It is not exported, which seals [`Operand`].
pub trait ToTensor<'g>: Copy {
    fn tensor(self, builder: &'g Builder) -> Tensor<'g>;
}

impl<'g> ToTensor<'g> for Tensor<'g> {
    fn tensor(self, _: &'g Builder) -> Self {
        self
    }
}

impl<'g> ToTensor<'g> for f32 {
    fn tensor(self, builder: &'g Builder) -> Tensor<'g> {
        builder.constant(&[self])
    }
}

impl Tensor<'_> {
    /// The dimensions.
    pub fn shape(self) -> Shape {
        self.view().shape
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.builder.graph.borrow()[self.view().value].dtype
    }

    /// Names a computed value for errors and traces.
    pub fn named(self, name: impl Into<String>) -> Self {
        if self.origin() == Origin::Computed {
            self.builder.graph.borrow_mut().values[self.view().value.0].name = name.into();
        }
        self
    }

    /// A number that stands for this tensor where its lifetime cannot be kept.
    #[doc(hidden)]
    pub fn handle(self) -> usize {
        self.index
    }

    pub(crate) fn view(self) -> View {
        self.builder.views.borrow()[self.index].clone()
    }

    pub(crate) fn value(self) -> Value {
        self.builder.graph.borrow()[self.view().value].clone()
    }

    pub(crate) fn origin(self) -> Origin {
        self.builder.graph.borrow()[self.view().value].origin.clone()
    }

    pub(crate) fn is_whole(self) -> bool {
        self.builder.graph.borrow().is_whole(&self.view())
    }

    pub(crate) fn is_paged(self) -> bool {
        matches!(self.origin(), Origin::State { kind: StateKind::Pages, .. })
    }

    /// Whether it is all of a weight that a back end may pack.
    pub(crate) fn is_stored(self) -> bool {
        self.origin() == Origin::Weight && self.is_whole() && self.dtype() != DType::I32
    }

    pub(crate) fn holds_indices(self) -> bool {
        self.dtype() == DType::I32 && self.origin() != Origin::Weight
    }

    pub(crate) fn last_axis(self) -> usize {
        self.shape().len() - 1
    }

    /// The length of an axis, which must not depend on a count.
    pub(crate) fn len_of(self, axis: usize) -> Result<usize, String> {
        let shape = self.shape();
        let dim = shape.get(axis).ok_or_else(|| format!("{shape} has no axis {axis}"))?;
        dim.constant().ok_or_else(|| format!("axis {axis} of {shape} depends on a count"))
    }

    /// The length of a row, which must not depend on a count.
    pub(crate) fn width(self) -> Result<usize, String> {
        self.len_of(self.last_axis())
    }

    /// The elements as `F32` or indices, which are what views can show.
    #[track_caller]
    pub(crate) fn viewable(self) -> Self {
        if self.holds_indices() { self } else { self.float() }
    }

    /// The elements in row-major order, copied if need be.
    #[track_caller]
    pub(crate) fn contiguous(self) -> Self {
        if self.view().is_contiguous() { self } else { self.copy() }
    }

    /// The elements as contiguous `F32`.
    pub(crate) fn dense(self) -> Self {
        self.float().contiguous()
    }

    /// The shape of a tensor of indices.
    pub(crate) fn index_shape(self) -> Result<Shape, String> {
        require!(self.holds_indices(), "the indices {} are not I32, given or computed", self.shape());
        Ok(self.shape())
    }

    /// The shape of indices into state. They come straight from the caller, so each run can check them.
    pub(crate) fn given_index_shape(self) -> Result<Shape, String> {
        let given = self.origin() == Origin::Input && self.is_whole() && self.dtype() == DType::I32;
        require!(given, "the indices {} are not a whole I32 input", self.shape());
        Ok(self.shape())
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {})", self.dtype(), self.shape())
    }
}
