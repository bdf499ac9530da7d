//! Attention over pages. A task is a few tokens' query heads that share one KV head, as one matrix.
//!
//! Each fixed chunk of positions gets its own softmax, and chunks are folded from left to right. So the
//! result for a token depends on nothing but its span, and slots outside it never reach a sum.

use std::iter::successors;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::Node;
use kvern_quant::DType;

use super::elementwise::update;
use super::floats::{self, FloatProduct};
use super::page_blocks::{self, Line};
use super::{Run, rowwise};
use crate::formats::{BAND, F16, F32};
use crate::memory::{Area, Pages, States};
use crate::pool::{Tile, Tiling, Workspace};
use crate::simd::{Isa, math, vectorised};

/// The positions in a chunk.
const CHUNK: usize = 256;
/// The most tokens in a task.
const TOKENS: usize = 6;

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, scale: f32, soft_cap: Option<f32>, states: &States) {
    let [queries, keys, values, spans, table, sinks @ ..] = &node.inputs[..] else {
        unreachable!("the builder gives five or six")
    };
    let [keys, values] = [keys, values].map(|state| &states.0[&run.graph.owner(state.value)]);
    let (tokens, heads) = (queries.shape[0].at(run.counts), queries.shape[1].max());
    let (results, memory) = run.memory.write(Area::Value(node.output()));
    let attention = Attention {
        isa: run.isa,
        scale,
        soft_cap,
        sinks: sinks.first().map(|sinks| memory.dense(sinks, run.counts)),
        queries: memory.dense(queries, run.counts),
        group: heads / keys.heads,
        keys,
        values,
        spans: memory.indices(spans.value).as_chunks().0,
        page_table: memory.indices(table.value),
        pages_per_sequence: table.shape[1].max(),
    };
    let height = (tokens * keys.heads / (4 * run.pool.threads())).clamp(1, TOKENS);
    let tiling =
        Tiling { row_len: heads * values.head_dim, tile: [height, attention.group * values.head_dim] };
    let results = &mut cast_slice_mut(results)[..tokens * tiling.row_len];
    let probe = run.watch.on(node);
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        attention.task(&mut tile, workspace);
        probe.scan_tile(&mut tile);
    });
}

struct Attention<'a, I> {
    isa: I,
    scale: f32,
    soft_cap: Option<f32>,
    sinks: Option<&'a [f32]>,
    queries: &'a [f32],
    /// The query heads that share a KV head.
    group: usize,
    keys: &'a Pages,
    values: &'a Pages,
    spans: &'a [[i32; 3]],
    page_table: &'a [i32],
    pages_per_sequence: usize,
}

/// The state of one row's softmax: the largest score, and the sum of the weights relative to it.
type Softmax = [f32; 2];

impl<I: Isa> Attention<'_, I> {
    fn task(&self, tile: &mut Tile<f32>, workspace: &mut Workspace) {
        let (key_dim, value_dim) = (self.keys.head_dim, self.values.head_dim);
        let (head, padded_dim) =
            (tile.columns().start / tile.columns().len(), value_dim.next_multiple_of(BAND));
        let (spans, rows) = (&self.spans[tile.rows()], tile.rows().len() * self.group);
        let [query_len, score_len, total_len, softmax_len] =
            [key_dim, CHUNK, padded_dim, 2].map(|len| rows * len);
        let [queries, scores, mixed, totals, parts, wholes, lines] = workspace.buffers([
            query_len,
            score_len,
            total_len,
            total_len,
            softmax_len,
            softmax_len,
            BAND * BAND,
        ]);
        let lines = lines.as_chunks_mut().0;
        let (parts, wholes): (&mut [Softmax], &mut [Softmax]) =
            (cast_slice_mut(parts), cast_slice_mut(wholes));

        for (token, scaled) in tile.rows().zip(queries.chunks_mut(self.group * key_dim)) {
            let given = &self.queries[(token * self.keys.heads + head) * scaled.len()..];
            scaled.iter_mut().zip(given).for_each(|(scaled, given)| *scaled = given * self.scale);
        }
        totals.fill(0.0);
        for (row, whole) in wholes.iter_mut().enumerate() {
            let sink = self.sinks.map(|sinks| sinks[head * self.group + row % self.group]);
            *whole = sink.map_or([f32::NEG_INFINITY, 0.0], |sink| [sink, 1.0]);
        }

        for chunk in successors(next_chunk(spans, 0), |chunk| next_chunk(spans, chunk.start + CHUNK)) {
            let first = chunk.start;
            self.score(head, spans, chunk.clone(), queries, scores, lines);
            for (row, scores) in scores.chunks_mut(CHUNK).enumerate() {
                let seen = visible(&spans[row / self.group], chunk.clone());
                let scores = &mut scores[seen.start - first..seen.end - first];
                if let Some(cap) = self.soft_cap {
                    vectorised!(self.isa, update!(|scores| cap * math::tanh::<I>(scores / cap)));
                }
                parts[row] = rowwise::exponentiate(self.isa, scores);
            }
            self.mix(head, spans, chunk.clone(), scores, mixed, lines);
            for (row, (total, mixed)) in
                totals.chunks_mut(padded_dim).zip(mixed.chunks(padded_dim)).enumerate()
            {
                if !visible(&spans[row / self.group], chunk.clone()).is_empty() {
                    vectorised!(self.isa, fold::<I>(&mut wholes[row], total, parts[row], mixed));
                }
            }
        }

        let mut finished = totals.chunks(padded_dim).zip(wholes);
        for token in tile.rows() {
            for (result, (total, [_, sum])) in tile.row(token).chunks_mut(value_dim).zip(&mut finished) {
                let share = sum.recip();
                result.iter_mut().zip(total).for_each(|(result, total)| *result = total * share);
            }
        }
    }

    /// The dot products with every key in each band of the chunk that a token sees any of.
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
        for first in chunk.clone().step_by(BAND) {
            let wanted = |span: &[i32; 3]| (!visible(span, first..first + BAND).is_empty()).then_some(());
            self.for_each_share(spans, first, wanted, |rows, page, ()| {
                let product = FloatProduct {
                    rows: rows.len(),
                    left: &queries[rows.start * dim..],
                    left_stride: dim,
                    band: keys.keys(page, head, first % keys.page_len / BAND),
                    sums: &mut scores[rows.start * CHUNK + first - chunk.start..],
                    sums_stride: CHUNK,
                    fresh: true,
                };
                self.multiply(keys, product, lines);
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
        let (values, bands) = (self.values, self.values.head_dim.div_ceil(BAND));
        mixed.fill(0.0);
        for first in chunk.clone().step_by(BAND) {
            let wanted =
                |span: &[i32; 3]| Some(visible(span, first..first + BAND)).filter(|seen| !seen.is_empty());
            self.for_each_share(spans, first, wanted, |rows, page, seen| {
                let slot = seen.start % values.page_len;
                for band in 0..bands {
                    let product = FloatProduct {
                        rows: rows.len(),
                        left: &weights[rows.start * CHUNK + seen.start - chunk.start..],
                        left_stride: CHUNK,
                        band: values.values(page, head, band, slot..slot + seen.len()),
                        sums: &mut mixed[(rows.start * bands + band) * BAND..],
                        sums_stride: bands * BAND,
                        fresh: false,
                    };
                    self.multiply(values, product, lines);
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
    fn multiply(&self, pages: &Pages, product: FloatProduct, lines: &mut [Line]) {
        match pages.dtype {
            DType::F32 => floats::multiply::<I, F32>(self.isa, product),
            DType::F16 => floats::multiply::<I, F16>(self.isa, product),
            dtype => {
                for (index, blocks) in product.band.chunks(BAND * dtype.block_bytes()).enumerate() {
                    let part = FloatProduct {
                        left: &product.left[index * BAND..],
                        band: page_blocks::widen(self.isa, pages, blocks, lines),
                        sums: product.sums,
                        fresh: product.fresh && index == 0,
                        ..product
                    };
                    floats::multiply::<I, F32>(self.isa, part);
                }
            }
        }
    }
}

/// The first chunk from position `from` on that a span reaches, up to the last position that one covers.
fn next_chunk(spans: &[[i32; 3]], from: usize) -> Option<Range<usize>> {
    let seen = || spans.iter().map(|span| visible(span, from..usize::MAX)).filter(|seen| !seen.is_empty());
    let first = seen().map(|seen| seen.start).min()? / CHUNK * CHUNK;
    Some(first..seen().map(|seen| seen.end).max()?.min(first + CHUNK))
}

/// The part of `positions` that a span covers.
fn visible(&[_, start, end]: &[i32; 3], positions: Range<usize>) -> Range<usize> {
    let [start, end] = [start, end].map(|at| (at as usize).clamp(positions.start, positions.end));
    start..end
}

/// Adds a chunk to what came before it.
#[inline(always)]
fn fold<I: Isa>(whole: &mut Softmax, total: &mut [f32], part: Softmax, mixed: &[f32]) {
    let peak = whole[0].max(part[0]);
    let (old, new) = (math::exp::<I>(whole[0] - peak), math::exp::<I>(part[0] - peak));
    *whole = [peak, math::mul_add::<I>(whole[1], old, part[1] * new)];
    for (total, mixed) in total.iter_mut().zip(mixed) {
        *total = math::mul_add::<I>(*total, old, mixed * new);
    }
}
