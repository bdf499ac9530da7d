//! Ops that move, map, reduce and multiply.

use std::ops::{Add, Mul, Sub};

use kvern_quant::DType;

use crate::builder::require;
use crate::{Binary, Op, Origin, Reduce, Tensor, Unary};

impl<'g> Tensor<'g> {
    /// The elements as a new, contiguous `F32` value.
    #[track_caller]
    pub fn copy(self) -> Self {
        self.builder.attempt("copy", || {
            require!(!matches!(self.origin(), Origin::State { .. }), "state is read only by paged attention");
            self.builder.compute(Op::Copy, &[self], self.shape())
        })
    }

    /// The elements as `F32`, converted if need be. Ops do this to their operands themselves.
    #[track_caller]
    pub fn float(self) -> Self {
        let readable = self.dtype() == DType::F32 && !matches!(self.origin(), Origin::State { .. });
        if readable { self } else { self.copy() }
    }

    /// This tensor followed by another along the last axis.
    #[track_caller]
    pub fn concat(self, other: Self) -> Self {
        self.builder.attempt("concat", || {
            let (a, b, axis) = (self.shape(), other.shape(), self.last_axis());
            require!(a.with(axis, other.width()?) == b, "{a} and {b} differ before the last axis");
            let shape = a.with(axis, self.width()? + other.width()?);
            self.builder.compute(Op::Concat, &[self.float(), other.float()], shape)
        })
    }

    /// The rows of this matrix at `indices`, an `I32` vector that the caller gives.
    #[track_caller]
    pub fn gather(self, indices: Self) -> Self {
        self.builder.attempt("gather", || {
            let (table, picks) = (self.shape(), indices.index_shape()?);
            require!(
                table.len() == 2 && picks.len() == 1,
                "{table} and {picks} are not a matrix and a vector"
            );
            let stored = self.origin() == Origin::Weight;
            let source = if stored && self.dtype() != DType::I32 { self } else { self.float() };
            self.builder.compute(Op::Gather, &[source, indices], (picks[0], self.width()?).into())
        })
    }

    /// A function of each element.
    #[track_caller]
    pub fn unary(self, function: Unary) -> Self {
        let op = Op::Unary(function);
        self.builder.attempt(op.name(), || self.builder.compute(op, &[self.float()], self.shape()))
    }

    /// The sum of each row, with the last axis kept at length 1.
    #[track_caller]
    pub fn sum_rows(self) -> Self {
        let (op, shape) = (Op::Reduce(Reduce::Sum), self.shape().with(self.last_axis(), 1));
        self.builder.attempt(op.name(), || {
            self.width()?;
            self.builder.compute(op, &[self.float()], shape)
        })
    }

    /// `self · weightᵀ`, for rows `[n, in]` and a stored weight `[out, in]` of any float or block type.
    #[track_caller]
    pub fn linear(self, weight: Self) -> Self {
        self.builder.attempt("linear", || {
            let (x, w) = (self.shape(), weight.shape());
            let stored =
                weight.origin() == Origin::Weight && weight.is_whole() && weight.dtype() != DType::I32;
            require!(stored, "the second operand, {w}, is not a stored weight of a float or block type");
            require!(x.len() == 2 && w.len() == 2 && x[1] == w[1], "{x} does not fit the weight {w}");
            self.builder.compute(Op::Linear, &[self.dense(), weight], (x[0], w[0]).into())
        })
    }

    /// An op on two operands that are broadcast to one shape.
    #[track_caller]
    pub(crate) fn pairwise(self, op: Op, other: Self) -> Self {
        self.builder.attempt(op.name(), || {
            let (a, b) = (self.shape(), other.shape());
            let shape = a.broadcast(&b).ok_or_else(|| format!("{a} and {b} do not broadcast"))?;
            let operands = [self, other].map(|operand| operand.float().broadcast(shape.clone()));
            self.builder.compute(op, &operands, shape)
        })
    }

    /// The elements as contiguous `F32`, copied if need be.
    pub(crate) fn dense(self) -> Self {
        if self.view().is_contiguous() { self.float() } else { self.copy() }
    }

    /// The shape of a tensor of indices. They come straight from the caller, so each run can check them.
    pub(crate) fn index_shape(self) -> Result<crate::Shape, String> {
        let given = self.origin() == Origin::Input && self.is_whole() && self.dtype() == DType::I32;
        require!(given, "the indices {} are not a whole I32 input", self.shape());
        Ok(self.shape())
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<'g> $name for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                self.pairwise(Op::Binary(Binary::$name), other)
            }
        }

        impl<'g> $name<f32> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: f32) -> Self {
                self.$method(self.builder.constant(&[other]))
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
