//! Paged state: writing rows to it, and attending over it.

use kvern_quant::DType;

use crate::builder::{Attempt, require};
use crate::{Op, Shape, Tensor, View};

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
    mask: Option<(Tensor<'g>, usize)>,
}

impl<'g> Scoring<'g> {
    /// A score is a dot product times `scale`.
    pub fn new(scale: f32) -> Self {
        Self { scale, soft_cap: None, sinks: None, mask: None }
    }

    /// Replaces each score by `cap * tanh(score / cap)`.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Gives each query head one more score, from the vector `sinks`, whose value is all zeros.
    pub fn sinks(self, sinks: Tensor<'g>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// Hides the blocks of positions that a mask from [`Tensor::select_blocks`] leaves out.
    #[doc(hidden)]
    pub fn sparse(self, mask: Tensor<'g>, block_len: usize) -> Self {
        Self { mask: Some((mask, block_len)), ..self }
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
        self.builder.attempt("paged_attention", || {
            let (k, v) = (keys.pages_shape()?, values.pages_shape()?);
            let is_pair = k[..3] == v[..3] && keys.origin() != values.origin();
            require!(is_pair, "keys {k} and values {v} are no pair");
            self.attend(keys, values, map, scoring.into())
        })
    }

    /// As [`paged_attention`](Self::paged_attention), where a value is the first `value_dim` elements of its key.
    #[doc(hidden)]
    #[track_caller]
    pub fn latent_attention(
        self,
        keys: Self,
        value_dim: usize,
        map: PageMap<'g>,
        scoring: Scoring<'g>,
    ) -> Self {
        self.builder.attempt("latent_attention", || {
            let k = keys.pages_shape()?;
            require!((1..=k[3].max()).contains(&value_dim), "keys {k} have no {value_dim} elements");
            let values = self.builder.tensor(View { shape: k.with(3, value_dim), ..keys.view() });
            self.attend(keys, values, map, scoring)
        })
    }

    /// A mask for [`Scoring::sparse`]: a row of `I32` words for each of these queries `[rows, head, dim]`, with a bit
    /// for each block of `block_len` positions.
    ///
    /// A block's key is the one of `keys`, which have one head, at its last position. Its score is the sum over the
    /// heads of their positive dot products. A row selects the `kept` best of the blocks that end in its span, the
    /// earlier of equals first, and a last one that its span only begins.
    #[doc(hidden)]
    #[track_caller]
    pub fn select_blocks(self, keys: Self, map: PageMap<'g>, block_len: usize, kept: usize) -> Self {
        self.builder.attempt("select_blocks", || {
            let (q, k) = (self.shape(), keys.pages_shape()?);
            require!(k[1].max() == 1, "keys {k} have several heads");
            require!(block_len > 0 && kept > 0, "{kept} blocks of {block_len} positions are none");
            let words = mask_words(self.check_page_map(&k, map)?, block_len);
            let operands = [self.dense(), keys, map.spans, map.page_table];
            self.builder.compute_as(
                DType::I32,
                Op::SelectBlocks { block_len, kept },
                &operands,
                (q[0], words).into(),
            )
        })
    }

    #[track_caller]
    fn attend(self, keys: Self, values: Self, map: PageMap<'g>, scoring: Scoring<'g>) -> Attempt<'g> {
        let (Scoring { scale, soft_cap, sinks, mask }, q) = (scoring, self.shape());
        let positions = self.check_page_map(&keys.shape(), map)?;
        require!(soft_cap.is_none_or(|cap| cap > 0.0 && cap.is_finite()), "the soft cap is not above zero");
        let mut operands = vec![self.dense(), keys, values, map.spans, map.page_table];
        if let Some(sinks) = sinks {
            require!(sinks.shape() == [q[1]].into(), "sinks {} do not fit queries {q}", sinks.shape());
            operands.push(sinks.dense());
        }
        if let Some((mask, block_len)) = mask {
            require!(sinks.is_none(), "sparse attention has no sinks");
            let shape = mask.index_shape()?;
            let fits =
                block_len > 0 && mask.is_whole() && shape == (q[0], mask_words(positions, block_len)).into();
            require!(fits, "the mask {shape} does not fit queries {q} and {positions} positions");
            operands.push(mask);
        }
        let op = Op::PagedAttention { scale, soft_cap, block_len: mask.map(|(_, block_len)| block_len) };
        self.builder.compute(op, &operands, q.with(2, values.shape()[3]))
    }

    /// Checks that these queries can read keys of this shape through a map. Returns the most positions in a sequence.
    fn check_page_map(self, k: &Shape, map: PageMap<'g>) -> Result<usize, String> {
        let q = self.shape();
        let (spans, table) = (map.spans.given_index_shape()?, map.page_table.given_index_shape()?);
        let grouped = |heads: usize| heads.is_multiple_of(k[1].max());
        let fits = q.len() == 3 && q[1].constant().is_some_and(grouped) && q[2] == k[3];
        require!(fits, "queries {q} do not fit keys {k}");
        require!(spans == (q[0], 3).into(), "spans {spans} do not fit queries {q}");
        require!(table.len() == 2, "the page table {table} is not a matrix");
        Ok(table[1].max().saturating_mul(k[2].max()))
    }

    fn pages_shape(self) -> Result<Shape, String> {
        require!(self.is_paged(), "{} are not pages", self.shape());
        Ok(self.shape())
    }
}

fn mask_words(positions: usize, block_len: usize) -> usize {
    positions.div_ceil(block_len).div_ceil(i32::BITS as usize)
}
