//! Attention over one chunk of positions, with a softmax of its own.

use std::array;
use std::ops::Range;

use bytemuck::cast_slice;

use super::shares::Shares;
use super::{Attention, CHUNK, panels, visible};
use crate::formats::{F32, PANEL};
use crate::kernels::elementwise::update;
use crate::kernels::floats::{self, FloatMatmul};
use crate::kernels::page_blocks::Line;
use crate::kernels::rowwise;
use crate::memory::Role;
use crate::simd::{Isa, math, vectorised};

impl<I: Isa> Attention<'_, I> {
    /// The lengths of the buffers that [`attend`](Self::attend) takes for this many tokens.
    pub fn buffer_lens(&self, tokens: usize) -> [usize; 3] {
        let rows = tokens * self.group;
        [rows * self.keys.head_dim, rows * CHUNK, 2 * PANEL * PANEL]
    }

    /// Fills the first of the buffers.
    pub fn scale_queries(&self, head: usize, tokens: Range<usize>, queries: &mut [f32]) {
        for (token, scaled) in tokens.zip(queries.chunks_mut(self.group * self.keys.head_dim)) {
            let given = &self.queries[(token * self.keys.heads + head) * scaled.len()..];
            scaled.iter_mut().zip(given).for_each(|(scaled, given)| *scaled = given * self.scale);
        }
    }

    /// The part of `positions` that a token's span covers, or `None` if it attends to none of them.
    pub fn seen(&self, token: usize, positions: Range<usize>) -> Option<Range<usize>> {
        let seen = visible(&self.spans[token], positions);
        (!seen.is_empty() && self.mask.is_none_or(|mask| mask.selects_any(token, seen.clone())))
            .then_some(seen)
    }

    /// Puts in `partial` each row's weighted sum of values, and after those each row's softmax.
    pub fn attend(
        &self,
        head: usize,
        tokens: Range<usize>,
        chunk: Range<usize>,
        [queries, scores, lines]: [&mut [f32]; 3],
        partial: &mut [f32],
    ) {
        let (mixed, softmaxes) = partial.split_at_mut(tokens.len() * self.group * self.padded_dim);
        let lines = lines.as_chunks_mut().0;
        let shares = &Shares::new(self, tokens.clone(), chunk.clone());
        self.score(head, shares, queries, scores, lines);
        let rows =
            scores.chunks_mut(self.group * CHUNK).zip(softmaxes.as_chunks_mut().0.chunks_mut(self.group));
        for (token, (scores, softmaxes)) in tokens.zip(rows) {
            let Some(seen) = self.seen(token, chunk.clone()) else { continue };
            for (scores, softmax) in scores.chunks_mut(CHUNK).zip(softmaxes) {
                let scores = &mut scores[seen.start - chunk.start..seen.end - chunk.start];
                if let Some(cap) = self.soft_cap {
                    vectorised!(self.isa, update!(|scores| cap * math::tanh::<I>(scores / cap)));
                }
                if let Some(mask) = self.mask {
                    mask.hide(token, seen.start, scores);
                }
                *softmax = rowwise::exponentiate(self.isa, scores);
            }
        }
        self.mix(head, shares, scores, mixed, lines);
    }

    /// The dot products with every key in each panel of the chunk that a token sees any of.
    fn score(
        &self,
        head: usize,
        shares: &Shares<I>,
        queries: &[f32],
        scores: &mut [f32],
        lines: &mut [Line],
    ) {
        let (keys, dim, start) = (self.keys, self.keys.head_dim, shares.chunk.start);
        for first in shares.chunk.clone().step_by(PANEL) {
            shares.for_each(first, drop, |rows, page, ()| {
                let matmul = FloatMatmul {
                    rows: rows.len(),
                    left: &queries[rows.start * dim..],
                    left_stride: dim,
                    panels: &[keys.keys(page, head, first % keys.page_len / PANEL)],
                    sums: &mut scores[rows.start * CHUNK + first - start..],
                    sums_stride: CHUNK,
                    fresh: true,
                };
                panels::multiply(self.isa, keys, matmul, lines);
            });
        }
    }

    /// The sums of the values that each token sees in the chunk, times their weights.
    fn mix(&self, head: usize, shares: &Shares<I>, weights: &[f32], mixed: &mut [f32], lines: &mut [Line]) {
        let (isa, values, chunk) = (self.isa, self.values, &shares.chunk);
        let common = if values.role == Role::Values { shares.common } else { 0 };
        self.mix_common(head, shares, common, weights, mixed, lines);
        for first in chunk.clone().step_by(PANEL).skip(common) {
            shares.for_each(
                first,
                |seen| seen,
                |rows, page, seen| {
                    let slot = seen.start % values.page_len;
                    for index in 0..self.padded_dim / PANEL {
                        let matmul = FloatMatmul {
                            rows: rows.len(),
                            left: &weights[rows.start * CHUNK + seen.start - chunk.start..],
                            left_stride: CHUNK,
                            panels: &[],
                            sums: &mut mixed[rows.start * self.padded_dim + index * PANEL..],
                            sums_stride: self.padded_dim,
                            fresh: false,
                        };
                        if values.role == Role::Values {
                            let panels = &[values.values(page, head, index, slot..slot + seen.len())];
                            panels::multiply(isa, values, FloatMatmul { panels, ..matmul }, lines);
                        } else {
                            let keys = values.keys(page, head, slot / PANEL);
                            let by_slot = panels::transposed(isa, values, keys, index, lines);
                            let panels = &[cast_slice(&by_slot[slot % PANEL..][..seen.len()])];
                            floats::multiply::<I, F32>(isa, FloatMatmul { panels, ..matmul });
                        }
                    }
                },
            );
        }
    }

    /// Starts the sums with the first `count` panels, which all tokens see whole. Sums stay in registers across those.
    fn mix_common(
        &self,
        head: usize,
        shares: &Shares<I>,
        count: usize,
        weights: &[f32],
        mixed: &mut [f32],
        lines: &mut [Line],
    ) {
        if count == 0 {
            return mixed.fill(0.0);
        }
        let values = self.values;
        for index in 0..self.padded_dim / PANEL {
            let parts: [&[u8]; CHUNK / PANEL] = array::from_fn(|part| {
                let first = shares.chunk.start + part.min(count - 1) * PANEL;
                let (page, slot) = (shares.page(shares.tokens.start, first), first % values.page_len);
                values.values(page, head, index, slot..slot + PANEL)
            });
            let matmul = FloatMatmul {
                rows: shares.tokens.len() * self.group,
                left: weights,
                left_stride: CHUNK,
                panels: &parts[..count],
                sums: &mut mixed[index * PANEL..],
                sums_stride: self.padded_dim,
                fresh: true,
            };
            panels::multiply(self.isa, values, matmul, lines);
        }
    }
}
