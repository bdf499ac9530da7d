//! Attention over one chunk of positions, with a softmax of its own.

use std::ops::Range;

use kvern_quant::DType;

use super::{Attention, CHUNK, visible};
use crate::formats::{BF16, F16, F32, PANEL};
use crate::kernels::elementwise::update;
use crate::kernels::floats::{self, FloatMatmul};
use crate::kernels::page_blocks::{self, Line};
use crate::kernels::rowwise;
use crate::memory::Pages;
use crate::simd::{Isa, math, vectorised};

impl<I: Isa> Attention<'_, I> {
    /// The lengths of the buffers that [`attend`](Self::attend) takes for this many tokens.
    pub fn buffer_lens(&self, tokens: usize) -> [usize; 3] {
        let rows = tokens * self.group;
        [rows * self.keys.head_dim, rows * CHUNK, PANEL * PANEL]
    }

    /// Fills the first of the buffers.
    pub fn scale_queries(&self, head: usize, tokens: Range<usize>, queries: &mut [f32]) {
        for (token, scaled) in tokens.zip(queries.chunks_mut(self.group * self.keys.head_dim)) {
            let given = &self.queries[(token * self.keys.heads + head) * scaled.len()..];
            scaled.iter_mut().zip(given).for_each(|(scaled, given)| *scaled = given * self.scale);
        }
    }

    /// Puts in `partial` each row's weighted sum of values, and after those each row's softmax.
    pub fn attend(
        &self,
        head: usize,
        spans: &[[i32; 3]],
        chunk: Range<usize>,
        [queries, scores, lines]: [&mut [f32]; 3],
        partial: &mut [f32],
    ) {
        let (mixed, softmaxes) = partial.split_at_mut(spans.len() * self.group * self.padded_dim);
        let lines = lines.as_chunks_mut().0;
        self.score(head, spans, chunk.clone(), queries, scores, lines);
        for (row, (scores, softmax)) in scores.chunks_mut(CHUNK).zip(softmaxes.as_chunks_mut().0).enumerate()
        {
            let seen = visible(&spans[row / self.group], chunk.clone());
            let scores = &mut scores[seen.start - chunk.start..seen.end - chunk.start];
            if let Some(cap) = self.soft_cap {
                vectorised!(self.isa, update!(|scores| cap * math::tanh::<I>(scores / cap)));
            }
            *softmax = rowwise::exponentiate(self.isa, scores);
        }
        self.mix(head, spans, chunk, scores, mixed, lines);
    }

    /// The dot matmuls with every key in each panel of the chunk that a token sees any of.
    fn score(
        &self,
        head: usize,
        spans: &[[i32; 3]],
        chunk: Range<usize>,
        queries: &[f32],
        scores: &mut [f32],
        lines: &mut [Line],
    ) {
        let (keys, dim) = (self.keys, self.keys.head_dim);
        for first in chunk.clone().step_by(PANEL) {
            let wanted = |span: &[i32; 3]| (!visible(span, first..first + PANEL).is_empty()).then_some(());
            self.for_each_share(spans, first, wanted, |rows, page, ()| {
                let matmul = FloatMatmul {
                    rows: rows.len(),
                    left: &queries[rows.start * dim..],
                    left_stride: dim,
                    panel: keys.keys(page, head, first % keys.page_len / PANEL),
                    sums: &mut scores[rows.start * CHUNK + first - chunk.start..],
                    sums_stride: CHUNK,
                    fresh: true,
                };
                self.multiply(keys, matmul, lines);
            });
        }
    }

    /// The sums of the values that each token sees in the chunk, times their weights.
    fn mix(
        &self,
        head: usize,
        spans: &[[i32; 3]],
        chunk: Range<usize>,
        weights: &[f32],
        mixed: &mut [f32],
        lines: &mut [Line],
    ) {
        let (values, panels) = (self.values, self.values.head_dim.div_ceil(PANEL));
        mixed.fill(0.0);
        for first in chunk.clone().step_by(PANEL) {
            let wanted =
                |span: &[i32; 3]| Some(visible(span, first..first + PANEL)).filter(|seen| !seen.is_empty());
            self.for_each_share(spans, first, wanted, |rows, page, seen| {
                let slot = seen.start % values.page_len;
                for panel in 0..panels {
                    let matmul = FloatMatmul {
                        rows: rows.len(),
                        left: &weights[rows.start * CHUNK + seen.start - chunk.start..],
                        left_stride: CHUNK,
                        panel: values.values(page, head, panel, slot..slot + seen.len()),
                        sums: &mut mixed[(rows.start * panels + panel) * PANEL..],
                        sums_stride: panels * PANEL,
                        fresh: false,
                    };
                    self.multiply(values, matmul, lines);
                }
            });
        }
    }

    /// Calls `work` with the rows of each run of tokens that want the same of their page at `position`.
    fn for_each_share<T: PartialEq>(
        &self,
        spans: &[[i32; 3]],
        position: usize,
        wanted: impl Fn(&[i32; 3]) -> Option<T>,
        mut work: impl FnMut(Range<usize>, usize, T),
    ) {
        let mut first = 0;
        for run in spans.chunk_by(|a, b| a[0] == b[0] && wanted(a) == wanted(b)) {
            let rows = first..first + run.len() * self.group;
            first = rows.end;
            if let Some(part) = wanted(&run[0]) {
                let entry = run[0][0] as usize * self.pages_per_sequence + position / self.keys.page_len;
                work(rows, self.page_table[entry] as usize, part);
            }
        }
    }

    /// Quantised pages are widened into `lines` on the way.
    fn multiply(&self, pages: &Pages, matmul: FloatMatmul, lines: &mut [Line]) {
        match pages.dtype {
            DType::F32 => floats::multiply::<I, F32>(self.isa, matmul),
            DType::F16 => floats::multiply::<I, F16>(self.isa, matmul),
            DType::BF16 => floats::multiply::<I, BF16>(self.isa, matmul),
            dtype => {
                for (index, blocks) in matmul.panel.chunks(PANEL * dtype.block_bytes()).enumerate() {
                    let part = FloatMatmul {
                        left: &matmul.left[index * PANEL..],
                        panel: page_blocks::widen(self.isa, pages, blocks, lines),
                        sums: matmul.sums,
                        fresh: matmul.fresh && index == 0,
                        ..matmul
                    };
                    floats::multiply::<I, F32>(self.isa, part);
                }
            }
        }
    }
}
