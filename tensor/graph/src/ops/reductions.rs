//! Ops that fold an axis, which they keep at length 1, or rank a row.

use kvern_quant::DType;

use crate::builder::require;
use crate::{Op, Reduce, Tensor};

impl Tensor<'_> {
    /// The sums along an axis.
    #[track_caller]
    pub fn sum(self, axis: usize) -> Self {
        self.reduce(Reduce::Sum, axis)
    }

    /// The means along an axis.
    #[track_caller]
    pub fn mean(self, axis: usize) -> Self {
        self.reduce(Reduce::Mean, axis)
    }

    /// The largest elements along an axis.
    #[track_caller]
    pub fn max(self, axis: usize) -> Self {
        self.reduce(Reduce::Max, axis)
    }

    /// The smallest elements along an axis.
    #[track_caller]
    pub fn min(self, axis: usize) -> Self {
        self.reduce(Reduce::Min, axis)
    }

    /// The sum of all elements, as `[1]`.
    #[track_caller]
    pub fn sum_all(self) -> Self {
        self.reduce_all(Reduce::Sum)
    }

    /// The mean of all elements, as `[1]`.
    #[track_caller]
    pub fn mean_all(self) -> Self {
        self.reduce_all(Reduce::Mean)
    }

    /// The position (`I32`) of the first of the largest elements in each row.
    #[track_caller]
    pub fn argmax(self) -> Self {
        self.rank_rows(1)
    }

    /// The `k` largest elements of each row, largest first, and their positions (`I32`).
    /// Equal elements keep their order, and NaN ranks highest.
    #[track_caller]
    pub fn top_k(self, k: usize) -> (Self, Self) {
        let positions = self.rank_rows(k);
        (self.take(positions), positions)
    }

    /// A fold along an axis.
    #[doc(hidden)]
    #[track_caller]
    pub fn reduce(self, kind: Reduce, axis: usize) -> Self {
        self.builder.attempt(kind.name(), || {
            let shape = self.shape();
            require!(axis < shape.len(), "{shape} has no axis {axis}");
            self.builder.compute(Op::Reduce { kind, axis }, &[self.float()], shape.with(axis, 1))
        })
    }

    #[track_caller]
    fn reduce_all(mut self, kind: Reduce) -> Self {
        for axis in (0..self.shape().len()).rev() {
            self = self.reduce(kind, axis);
        }
        self.reshape([1])
    }

    #[track_caller]
    fn rank_rows(self, k: usize) -> Self {
        self.builder.attempt("top_k", || {
            let shape = self.ranked_shape(k)?;
            self.builder.compute_as(DType::I32, Op::TopK, &[self.float()], shape)
        })
    }

    /// The shape of the `k` best of each row.
    pub(crate) fn ranked_shape(self, k: usize) -> Result<crate::Shape, String> {
        let (shape, width) = (self.shape(), self.width()?);
        require!((1..=width).contains(&k), "the rows of {shape} have no {k} largest elements");
        require!(i32::try_from(width).is_ok(), "the rows of {shape} are too long for I32 positions");
        Ok(shape.ending(1, &[k.into()]))
    }
}
