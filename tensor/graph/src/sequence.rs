//! Paged state: writing rows to it, and attending over it.

use crate::builder::require;
use crate::{Op, Origin, Shape, Tensor};

/// Which slots of the pages each row of a ragged batch can see. Both are `I32` inputs.
#[derive(Clone, Copy)]
pub struct PageMap<'g> {
    /// `[rows, 3]`: a row of the page table, the first visible position and one past the last.
    pub spans: Tensor<'g>,
    /// `[sequences, pages]`: position `p` of a sequence is slot `p % page_len` of its entry `p / page_len`.
    pub page_table: Tensor<'g>,
}

impl<'g> Tensor<'g> {
    /// The next version of this state, with `rows` `[n, head, head_dim]` stored at `slots` `[n]`,
    /// where a slot is `page * page_len + slot_in_page`. This version can no longer be read.
    #[track_caller]
    pub fn write_rows(self, rows: Self, slots: Self) -> Self {
        let builder = self.builder;
        builder.attempt("write_rows", || {
            let (pages, new, at) = (self.state_shape()?, rows.shape(), slots.index_shape()?);
            require!(at.len() == 1, "the slots {at} are not a vector");
            require!(
                new == (at[0], pages[1], pages[3]).into(),
                "rows {new} at slots {at} do not fit pages {pages}"
            );
            let old = self.view().value;
            let name = builder.graph.borrow()[old].name.clone();
            let next = builder.value(&name, self.dtype(), pages, self.origin())?;
            builder.node(Op::WriteRows, &[self, rows.dense(), slots], next)?;
            builder.stale.borrow_mut().insert(old);
            Ok(next)
        })
    }

    /// Softmax attention of these queries `[rows, head, head_dim]` over the slots that each row can see.
    /// Consecutive query heads share a key and value head. Dot products are multiplied by `scale`.
    #[track_caller]
    pub fn paged_attention(self, keys: Self, values: Self, map: PageMap<'g>, scale: f32) -> Self {
        self.builder.attempt("paged_attention", || {
            let (q, k, v) = (self.shape(), keys.state_shape()?, values.state_shape()?);
            let (spans, table) = (map.spans.index_shape()?, map.page_table.index_shape()?);
            let grouped = |heads: usize| heads.is_multiple_of(k[1].max());
            let fits = q.len() == 3 && q[1].constant().is_some_and(grouped) && q[2] == k[3];
            require!(fits, "queries {q} do not fit keys {k}");
            require!(
                k[..3] == v[..3] && keys.origin() != values.origin(),
                "keys {k} and values {v} are no pair"
            );
            require!(spans == (q[0], 3).into(), "spans {spans} do not fit queries {q}");
            require!(table.len() == 2, "the page table {table} is not a matrix");
            let operands = [self.dense(), keys, values, map.spans, map.page_table];
            self.builder.compute(Op::PagedAttention { scale }, &operands, q.with(2, v[3]))
        })
    }

    fn state_shape(self) -> Result<Shape, String> {
        require!(matches!(self.origin(), Origin::State { .. }), "{} is not state", self.shape());
        Ok(self.shape())
    }
}
