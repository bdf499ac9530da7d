//! Ops that make, convert and rearrange elements.

use kvern_quant::DType;

use crate::builder::{Attempt, require};
use crate::{Builder, Dim, Op, Shape, Tensor};

impl Builder {
    /// One number in any shape. It takes no memory.
    #[track_caller]
    pub fn full(&self, shape: impl Into<Shape>, value: f32) -> Tensor<'_> {
        self.constant(&[value]).broadcast(shape)
    }

    /// The `I32` vector 0, 1, 2 and so on.
    #[track_caller]
    pub fn iota(&self, len: impl Into<Dim>) -> Tensor<'_> {
        let len = len.into();
        self.attempt("iota", || {
            require!(i32::try_from(len.max()).is_ok(), "{len} is too many for I32");
            self.compute_as(DType::I32, Op::Iota, &[], [len].into())
        })
    }
}

impl<'g> Tensor<'g> {
    /// The elements as a new, contiguous value: indices as `I32`, and anything else as `F32`.
    #[track_caller]
    pub fn copy(self) -> Self {
        let dtype = if self.holds_indices() { DType::I32 } else { DType::F32 };
        self.builder.attempt("copy", || self.copy_as(dtype))
    }

    /// The elements as `F32`, converted if need be. Ops do this to their operands themselves.
    #[track_caller]
    pub fn float(self) -> Self {
        if self.dtype() == DType::F32 && !self.is_paged() {
            return self;
        }
        self.builder.attempt("cast", || self.copy_as(DType::F32))
    }

    /// The elements rounded to another type: towards zero for `I32`, and in blocks for a quantised one.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Self {
        self.builder.attempt("cast", || match dtype {
            DType::F32 => Ok(self.float()),
            _ => {
                if dtype.is_quantised() {
                    self.width()?;
                }
                self.viewable().copy_as(dtype)
            }
        })
    }

    /// One number in the shape of this tensor, and in its memory if nothing else needs that.
    #[track_caller]
    pub fn fill(self, value: f32) -> Self {
        self.map(Op::Fill(value))
    }

    /// This tensor followed by another along an axis of constant length.
    #[track_caller]
    pub fn concat(self, other: Self, axis: usize) -> Self {
        self.builder.attempt("concat", || {
            let (a, b, lens) = (self.shape(), other.shape(), [self.len_of(axis)?, other.len_of(axis)?]);
            require!(a.with(axis, lens[1]) == b, "{a} and {b} differ in more than axis {axis}");
            let operands = [self.float(), other.float()];
            self.builder.compute(Op::Concat { axis }, &operands, a.with(axis, lens[0] + lens[1]))
        })
    }

    /// This tensor with `value` put `before` times at the start of an axis, and `after` times at its end.
    #[track_caller]
    pub fn pad(self, axis: usize, [before, after]: [usize; 2], value: f32) -> Self {
        self.builder.attempt("pad", || {
            let (shape, len) = (self.shape(), self.len_of(axis)?);
            if [before, after] == [0, 0] {
                return Ok(self.float());
            }
            let margin = |len: usize| (len > 0).then(|| self.builder.full(shape.with(axis, len), value));
            let parts: Vec<_> =
                [margin(before), Some(self.float()), margin(after)].into_iter().flatten().collect();
            let padded = shape.with(axis, len.saturating_add(before).saturating_add(after));
            self.builder.compute(Op::Concat { axis }, &parts, padded)
        })
    }

    /// The rows of this matrix at `indices` (`I32`, of any shape), as `[..indices, columns]`.
    /// A quantised weight is widened only where it is read.
    #[track_caller]
    pub fn gather(self, indices: Self) -> Self {
        self.builder.attempt("gather", || {
            let (table, picks) = (self.shape(), indices.index_shape()?);
            require!(table.len() == 2, "{table} is not a matrix");
            let operands =
                [if self.is_stored() { self } else { self.float() }, indices.unsqueeze(picks.len())];
            self.builder.compute(Op::Gather, &operands, picks.ending(0, &[self.width()?.into()]))
        })
    }

    /// This matrix with each of `rows` `[..indices, columns]` added to the row that its index names.
    #[track_caller]
    pub fn scatter_add(self, indices: Self, rows: Self) -> Self {
        self.builder.attempt("scatter_add", || {
            let (base, picks, added) = (self.shape(), indices.index_shape()?, rows.shape());
            let fits = base.len() == 2 && added == picks.ending(0, &[self.width()?.into()]);
            require!(fits, "rows {added} at indices {picks} do not fit the matrix {base}");
            let operands = [self.dense(), indices.unsqueeze(picks.len()), rows.float()];
            self.builder.compute(Op::ScatterAdd, &operands, base)
        })
    }

    /// The elements of each row `[.., n]` at that row of `indices` (`I32`, `[.., k]`).
    #[track_caller]
    pub fn take(self, indices: Self) -> Self {
        self.builder.attempt("take", || {
            let (x, picks) = (self.shape(), indices.index_shape()?);
            require!(x.ending(1, &[picks.columns()]) == picks, "{x} and {picks} differ before the last axis");
            self.builder.compute(Op::Take, &[self.float(), indices], picks)
        })
    }

    /// The transpose of [`take`](Self::take) from rows of this length.
    pub(crate) fn spread(self, indices: Self, len: usize) -> Self {
        let shape = self.shape().ending(1, &[len.into()]);
        self.builder.attempt("spread", || self.builder.compute(Op::Spread { len }, &[self, indices], shape))
    }

    /// The next version of this parameter or variable, which holds `values`, broadcast to its shape.
    /// This version can no longer be read.
    #[track_caller]
    pub fn assign(self, values: Self) -> Self {
        self.builder.attempt("assign", || {
            let values = values.float().broadcast(self.dense_state_shape()?);
            Ok(self.builder.update(Op::Assign, &[self], &[values], None)?[0])
        })
    }

    pub(crate) fn dense_state_shape(self) -> Result<Shape, String> {
        let is_state = self.value().state_kind().is_some() && !self.is_paged() && self.is_whole();
        require!(is_state, "{} is not the whole of a parameter or variable", self.shape());
        Ok(self.shape())
    }

    fn copy_as(self, dtype: DType) -> Attempt<'g> {
        require!(!self.is_paged(), "pages are read only by paged attention");
        self.builder.compute_as(dtype, Op::Copy, &[self], self.shape())
    }
}
