//! Attention over one chunk of positions, with a softmax of its own.

use std::ops::Range;

use bytemuck::cast_slice;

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
        self.score(head, tokens.clone(), chunk.clone(), queries, scores, lines);
        for (row, (scores, softmax)) in scores.chunks_mut(CHUNK).zip(softmaxes.as_chunks_mut().0).enumerate()
        {
            let token = tokens.start + row / self.group;
            let Some(seen) = self.seen(token, chunk.clone()) else { continue };
            let scores = &mut scores[seen.start - chunk.start..seen.end - chunk.start];
            if let Some(cap) = self.soft_cap {
                vectorised!(self.isa, update!(|scores| cap * math::tanh::<I>(scores / cap)));
            }
            if let Some(mask) = self.mask {
                mask.hide(token, seen.start, scores);
            }
            *softmax = rowwise::exponentiate(self.isa, scores);
        }
        self.mix(head, tokens, chunk, scores, mixed, lines);
    }

    /// The dot products with every key in each panel of the chunk that a token sees any of.
    fn score(
        &self,
        head: usize,
        tokens: Range<usize>,
        chunk: Range<usize>,
        queries: &[f32],
        scores: &mut [f32],
        lines: &mut [Line],
    ) {
        let (keys, dim) = (self.keys, self.keys.head_dim);
        for first in chunk.clone().step_by(PANEL) {
            let wanted = |token: usize| self.seen(token, first..first + PANEL).map(drop);
            self.for_each_share(tokens.clone(), first, wanted, |rows, page, ()| {
                let matmul = FloatMatmul {
                    rows: rows.len(),
                    left: &queries[rows.start * dim..],
                    left_stride: dim,
                    panel: keys.keys(page, head, first % keys.page_len / PANEL),
                    sums: &mut scores[rows.start * CHUNK + first - chunk.start..],
                    sums_stride: CHUNK,
                    fresh: true,
                };
                panels::multiply(self.isa, keys, matmul, lines);
            });
        }
    }

    /// The sums of the values that each token sees in the chunk, times their weights.
    fn mix(
        &self,
        head: usize,
        tokens: Range<usize>,
        chunk: Range<usize>,
        weights: &[f32],
        mixed: &mut [f32],
        lines: &mut [Line],
    ) {
        let (isa, values) = (self.isa, self.values);
        mixed.fill(0.0);
        for first in chunk.clone().step_by(PANEL) {
            let wanted = |token: usize| self.seen(token, first..first + PANEL);
            self.for_each_share(tokens.clone(), first, wanted, |rows, page, seen| {
                let slot = seen.start % values.page_len;
                for index in 0..self.padded_dim / PANEL {
                    let matmul = FloatMatmul {
                        rows: rows.len(),
                        left: &weights[rows.start * CHUNK + seen.start - chunk.start..],
                        left_stride: CHUNK,
                        panel: &[],
                        sums: &mut mixed[rows.start * self.padded_dim + index * PANEL..],
                        sums_stride: self.padded_dim,
                        fresh: false,
                    };
                    if values.role == Role::Values {
                        let panel = values.values(page, head, index, slot..slot + seen.len());
                        panels::multiply(isa, values, FloatMatmul { panel, ..matmul }, lines);
                    } else {
                        let keys = values.keys(page, head, slot / PANEL);
                        let by_slot = panels::transposed(isa, values, keys, index, lines);
                        let panel = cast_slice(&by_slot[slot % PANEL..][..seen.len()]);
                        floats::multiply::<I, F32>(isa, FloatMatmul { panel, ..matmul });
                    }
                }
            });
        }
    }

    /// Calls `work` with the rows of each run of tokens that want the same of their page at `position`.
    fn for_each_share<T: PartialEq>(
        &self,
        tokens: Range<usize>,
        position: usize,
        wanted: impl Fn(usize) -> Option<T>,
        mut work: impl FnMut(Range<usize>, usize, T),
    ) {
        let mut first = tokens.start;
        while first < tokens.end {
            let (sequence, part) = (self.spans[first][0], wanted(first));
            let differs = |&token: &usize| self.spans[token][0] != sequence || wanted(token) != part;
            let end = (first + 1..tokens.end).find(differs).unwrap_or(tokens.end);
            if let Some(part) = part {
                let entry = sequence as usize * self.pages_per_sequence + position / self.keys.page_len;
                let rows = (first - tokens.start) * self.group..(end - tokens.start) * self.group;
                work(rows, self.page_table[entry] as usize, part);
            }
            first = end;
        }
    }
}
