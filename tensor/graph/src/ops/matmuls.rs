//! Matmuls.

use crate::builder::require;
use crate::{Op, Shape, Tensor};

impl Tensor<'_> {
    /// Multiplies the matrices in the last two axes, `[.., m, k]` by `[.., k, n]`.
    /// The other axes are broadcast.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        self.builder.attempt("matmul", || {
            let (a, b) = (self.shape(), other.shape());
            let misfit = || format!("{a} does not fit {b}");
            let (&[.., m, k], &[.., inner, n]) = (&a[..], &b[..]) else { return Err(misfit()) };
            let batch =
                a.ending(2, &[]).broadcast(&b.ending(2, &[])).filter(|_| k == inner).ok_or_else(misfit)?;
            let shape = batch.ending(0, &[m, n]);
            // One tall matmul is faster than many short ones, and so is its gradient.
            if a.len() > 2
                && b.len() == 2
                && shape.is_gapless()
                && a.is_gapless()
                && self.view().is_contiguous()
            {
                return Ok(self.as_rows().matmul(other).reshape(shape));
            }
            let [left, right] = [(self, [m, k]), (other, [k, n])]
                .map(|(x, dims)| x.float().broadcast(batch.ending(0, &dims)));
            self.builder.compute(Op::Matmul, &[left, right], shape)
        })
    }

    /// `self · weightᵀ`, for rows `[.., in]` and a matrix `[out, in]`.
    ///
    /// A whole [`weight`](crate::Builder::weight) is packed for speed. If it is quantised, so are the
    /// rows, to 8 bits in blocks. Any other matrix goes through [`matmul`](Self::matmul).
    #[track_caller]
    pub fn linear(self, weight: Self) -> Self {
        self.builder.attempt("linear", || {
            let (x, w) = (self.shape(), weight.shape());
            require!(w.len() == 2 && x.columns() == w[1], "{x} does not fit the weight {w}");
            if x.len() == 1 {
                return Ok(self.unsqueeze(0).linear(weight).squeeze(0));
            }
            if !weight.is_stored() {
                return Ok(self.matmul(weight.transpose()));
            }
            require!(x.is_gapless(), "only the first axis of {x} may depend on a count");
            let rows = self.as_rows();
            let result = self.builder.compute(Op::Linear, &[rows, weight], (rows.shape()[0], w[0]).into())?;
            Ok(result.reshape(x.ending(1, &[w[0]])))
        })
    }

    /// [`linear`](Self::linear) with the matrix of the weight `[expert, out, in]` that each of `experts`
    /// (`I32`, `[rows, k]`) picks. The rows are `[rows, k, in]`, or `[rows, 1, in]` to give each of a row's
    /// experts the same input. The result is `[rows, k, out]`.
    #[track_caller]
    pub fn expert_linear(self, weights: Self, experts: Self) -> Self {
        self.builder.attempt("expert_linear", || {
            let (x, w, picks) = (self.shape(), weights.shape(), experts.index_shape()?);
            require!(weights.is_stored() && w.len() == 3, "{w} is not a whole weight with three axes");
            require!(picks.len() == 2 && picks.is_gapless(), "the experts {picks} are not [rows, k]");
            let wanted: Shape = (picks[0], picks[1], w[2]).into();
            require!(
                x == wanted || x == wanted.with(1, 1),
                "{x} does not fit weights {w} and experts {picks}"
            );
            let operands = [self.dense().broadcast(wanted.clone()), weights, experts.unsqueeze(2)];
            self.builder.compute(Op::ExpertLinear, &operands, wanted.with(2, w[1]))
        })
    }

    /// A gapless tensor of two or more axes as a contiguous `F32` matrix.
    pub(crate) fn as_rows(self) -> Self {
        let shape = self.shape();
        self.float().reshape((shape.ending(1, &[]).flat(), shape.columns()))
    }
}
