//! Paged state: writing rows to it, and attending over it.

use crate::builder::require;
use crate::{Op, Shape, Tensor};

/// Which slots of the pages each row of a ragged batch can see. Both are `I32` inputs.
#[derive(Clone, Copy, Debug)]
pub struct PageMap<'g> {
    /// `[rows, 3]`: a row of the page table, the first visible position and one past the last.
    pub spans: Tensor<'g>,
    /// `[sequences, pages]`: position `p` of a sequence is slot `p % page_len` of its entry `p / page_len`.
    /// An entry that no span reaches may hold anything.
    pub page_table: Tensor<'g>,
}

/// How [`Tensor::paged_attention`] turns dot products into weights. An `f32` stands for a scale alone.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Scoring<'g> {
    scale: f32,
    soft_cap: Option<f32>,
    sinks: Option<Tensor<'g>>,
}

impl<'g> Scoring<'g> {
    /// A score is a dot product times `scale`.
    pub fn new(scale: f32) -> Self {
        Self { scale, soft_cap: None, sinks: None }
    }

    /// Replaces each score by `cap * tanh(score / cap)`.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Gives each query head one more score, from the vector `sinks`, whose value is all zeros.
    pub fn sinks(self, sinks: Tensor<'g>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }
}

impl From<f32> for Scoring<'_> {
    fn from(scale: f32) -> Self {
        Self::new(scale)
    }
}

impl<'g> Tensor<'g> {
    /// The next version of these pages, with `rows` `[n, head, head_dim]` stored at `slots` `[n]`,
    /// where a slot is `page * page_len + slot_in_page`. This version can no longer be read.
    #[track_caller]
    pub fn write_rows(self, rows: Self, slots: Self) -> Self {
        self.builder.attempt("write_rows", || {
            let (pages, new, at) = (self.pages_shape()?, rows.shape(), slots.given_index_shape()?);
            require!(at.len() == 1, "the slots {at} are not a vector");
            require!(
                new == (at[0], pages[1], pages[3]).into(),
                "rows {new} at slots {at} do not fit pages {pages}"
            );
            Ok(self.builder.update(Op::WriteRows, &[self], &[rows.dense(), slots], None)?[0])
        })
    }

    /// Softmax attention of these queries `[rows, head, head_dim]` over the slots that each row can see.
    /// Consecutive query heads share a key and value head.
    #[track_caller]
    pub fn paged_attention(
        self,
        keys: Self,
        values: Self,
        map: PageMap<'g>,
        scoring: impl Into<Scoring<'g>>,
    ) -> Self {
        let Scoring { scale, soft_cap, sinks } = scoring.into();
        self.builder.attempt("paged_attention", || {
            let (q, k, v) = (self.shape(), keys.pages_shape()?, values.pages_shape()?);
            let (spans, table) = (map.spans.given_index_shape()?, map.page_table.given_index_shape()?);
            let grouped = |heads: usize| heads.is_multiple_of(k[1].max());
            let fits = q.len() == 3 && q[1].constant().is_some_and(grouped) && q[2] == k[3];
            require!(fits, "queries {q} do not fit keys {k}");
            require!(
                k[..3] == v[..3] && keys.origin() != values.origin(),
                "keys {k} and values {v} are no pair"
            );
            require!(spans == (q[0], 3).into(), "spans {spans} do not fit queries {q}");
            require!(table.len() == 2, "the page table {table} is not a matrix");
            require!(
                soft_cap.is_none_or(|cap| cap > 0.0 && cap.is_finite()),
                "the soft cap is not above zero"
            );
            let mut operands = vec![self.dense(), keys, values, map.spans, map.page_table];
            if let Some(sinks) = sinks {
                require!(sinks.shape() == [q[1]].into(), "sinks {} do not fit queries {q}", sinks.shape());
                operands.push(sinks.dense());
            }
            self.builder.compute(Op::PagedAttention { scale, soft_cap }, &operands, q.with(2, v[3]))
        })
    }

    fn pages_shape(self) -> Result<Shape, String> {
        require!(self.is_paged(), "{} are not pages", self.shape());
        Ok(self.shape())
    }
}
