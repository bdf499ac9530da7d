//! Attention over pages. A task is some tokens' query heads that share one KV head, as one matrix.
//!
//! Each fixed chunk of positions gets its own softmax, and chunks are folded from left to right. So the
//! result for a token depends on nothing but its span, and slots outside it never reach a sum.

mod chunk;
mod panels;
pub mod select;
mod shares;

use std::iter::successors;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::{Node, Op};

use super::Run;
use crate::formats::PANEL;
use crate::memory::{Area, Pages, States};
use crate::pool::{Pool, Tile, Tiling, Workspace};
use crate::simd::{Isa, math, vectorised};
use select::Mask;

/// The positions in a chunk.
const CHUNK: usize = 256;
/// The most tokens whose scores are held at once.
const TOKENS: usize = 6;
/// The rows of a long prompt's task. They take turns with a chunk's keys and values while those are in cache.
const TASK_ROWS: usize = 192;

/// The state of one row's softmax: the largest score, and the sum of the weights relative to it.
type Softmax = [f32; 2];

/// The length of what a chunk gives for one row.
fn partial_len(value_dim: usize) -> usize {
    value_dim.next_multiple_of(PANEL) + size_of::<Softmax>() / size_of::<f32>()
}

/// Room for what every chunk of one token gives.
pub fn scratch_bytes(node: &Node) -> usize {
    let len = |operand: usize, axis: usize| node.inputs[operand].shape[axis].max();
    (len(4, 1) * len(1, 2)).div_ceil(CHUNK) * len(0, 1) * partial_len(len(2, 3)) * size_of::<f32>()
}

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, states: &States, scratch: Area) {
    let (Op::PagedAttention { scale, soft_cap, block_len }, [queries, keys, values, spans, table, last @ ..]) =
        (node.op, &node.inputs[..])
    else {
        unreachable!("the builder gives five or six")
    };
    let value_dim = values.shape[3].max();
    let own_values = (values.value != keys.value).then(|| states.of(run.graph, values.value));
    let keys = &*states.of(run.graph, keys.value);
    let (tokens, heads) = (queries.shape[0].at(run.counts), queries.shape[1].max());
    let ([results, scratch], memory) = run.memory.write_all([Area::Value(node.output()), scratch]);
    let attention = Attention {
        isa: run.isa,
        scale,
        soft_cap,
        sinks: last.first().filter(|_| block_len.is_none()).map(|sinks| memory.dense(sinks, run.counts)),
        mask: last.first().zip(block_len).map(|(mask, block_len)| Mask {
            words: memory.indices(mask.value),
            row_len: mask.shape[1].max(),
            block_len,
        }),
        queries: memory.dense(queries, run.counts),
        group: heads / keys.heads,
        value_dim,
        padded_dim: value_dim.next_multiple_of(PANEL),
        keys,
        values: own_values.as_deref().unwrap_or(keys),
        spans: memory.indices(spans.value).as_chunks().0,
        page_table: memory.indices(table.value),
        pages_per_sequence: table.shape[1].max(),
    };
    let uneven = tokens == 1 && !keys.heads.is_multiple_of(run.pool.threads());
    let partials = if uneven { attention.share_chunks(run.pool, cast_slice_mut(scratch)) } else { None };
    let height = match tokens * keys.heads / (4 * run.pool.threads()) {
        few @ ..TOKENS => few.max(1),
        many => many.min(TASK_ROWS.div_ceil(attention.group)).next_multiple_of(TOKENS),
    };
    let tiling = Tiling { row_len: heads * value_dim, tile: [height, attention.group * value_dim] };
    let results = &mut cast_slice_mut(results)[..tokens * tiling.row_len];
    let probe = run.watch.on(node);
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        attention.task(&mut tile, partials, workspace);
        probe.scan_tile(&mut tile);
    });
}

struct Attention<'a, I> {
    isa: I,
    scale: f32,
    soft_cap: Option<f32>,
    sinks: Option<&'a [f32]>,
    mask: Option<Mask<'a>>,
    queries: &'a [f32],
    /// The query heads that share a KV head.
    group: usize,
    value_dim: usize,
    /// The same in whole panels.
    padded_dim: usize,
    keys: &'a Pages,
    /// These are the keys themselves if each value is the start of its key.
    values: &'a Pages,
    spans: &'a [[i32; 3]],
    page_table: &'a [i32],
    pages_per_sequence: usize,
}

impl<I: Isa> Attention<'_, I> {
    /// One token has too few heads to keep the threads busy, so they take its chunks, if it has several.
    /// Returns what those give, as `[head][chunk]`.
    fn share_chunks<'s>(&self, pool: &mut Pool, scratch: &'s mut [f32]) -> Option<&'s [f32]> {
        let seen = visible(&self.spans[0], 0..usize::MAX);
        let (first, len) = (seen.start / CHUNK, self.group * partial_len(self.value_dim));
        let chunks = Some(seen.end.div_ceil(CHUNK) - first).filter(|&chunks| chunks > 1)?;
        let partials = &mut scratch[..self.keys.heads * chunks * len];
        pool.for_each_tile(
            partials,
            Tiling { row_len: chunks * len, tile: [1, len] },
            |mut tile, workspace| {
                let (head, start) = (tile.rows().start, (first + tile.columns().start / len) * CHUNK);
                let [queries, scores, lines] = workspace.buffers(self.buffer_lens(1));
                self.scale_queries(head, 0..1, queries);
                self.attend(
                    head,
                    0..1,
                    start..seen.end.min(start + CHUNK),
                    [queries, scores, lines],
                    tile.row(head),
                );
            },
        );
        Some(partials)
    }

    /// Folds the chunks of a tile, and computes each first unless `partials` has them all.
    fn task(&self, tile: &mut Tile<f32>, partials: Option<&[f32]>, workspace: &mut Workspace) {
        let (value_dim, padded_dim) = (self.value_dim, self.padded_dim);
        let (head, spans) = (tile.columns().start / tile.columns().len(), &self.spans[tile.rows()]);
        let (rows, most) = (spans.len() * self.group, spans.len().min(TOKENS));
        let [_, score_len, line_len] = self.buffer_lens(most);
        let [queries, scores, lines, partial, totals, wholes] = workspace.buffers([
            rows * self.keys.head_dim,
            score_len,
            line_len,
            most * self.group * partial_len(value_dim),
            rows * padded_dim,
            rows * 2,
        ]);
        let wholes: &mut [Softmax] = cast_slice_mut(wholes);

        self.scale_queries(head, tile.rows(), queries);
        totals.fill(0.0);
        for (row, whole) in wholes.iter_mut().enumerate() {
            let sink = self.sinks.map(|sinks| sinks[head * self.group + row % self.group]);
            *whole = sink.map_or([f32::NEG_INFINITY, 0.0], |sink| [sink, 1.0]);
        }

        let chunks = successors(next_chunk(spans, 0), |chunk| next_chunk(spans, chunk.start + CHUNK));
        for (index, chunk) in chunks.enumerate() {
            for first in (0..spans.len()).step_by(TOKENS) {
                let few = &spans[first..spans.len().min(first + TOKENS)];
                let Some(chunk) = next_chunk(few, chunk.start).filter(|own| own.start == chunk.start) else {
                    continue;
                };
                let (token, row, len) = (
                    tile.rows().start + first,
                    first * self.group,
                    few.len() * self.group * partial_len(value_dim),
                );
                let partial = match partials {
                    Some(all) => &all[head * all.len() / self.keys.heads + index * len..][..len],
                    None => {
                        let buffers = [&mut queries[row * self.keys.head_dim..], scores, lines];
                        self.attend(
                            head,
                            token..token + few.len(),
                            chunk.clone(),
                            buffers,
                            &mut partial[..len],
                        );
                        &partial[..len]
                    }
                };
                self.fold(token, chunk, partial, &mut wholes[row..], &mut totals[row * padded_dim..]);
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

    /// Adds what a chunk gave for the tokens from `first` on to what came before it.
    fn fold(
        &self,
        first: usize,
        chunk: Range<usize>,
        partial: &[f32],
        wholes: &mut [Softmax],
        totals: &mut [f32],
    ) {
        let (dim, rows) = (self.padded_dim, partial.len() / partial_len(self.value_dim));
        let (mixed, parts) = partial.split_at(rows * dim);
        vectorised!(self.isa, {
            for token in
                (0..rows / self.group).filter(|token| self.seen(first + token, chunk.clone()).is_some())
            {
                for row in token * self.group..(token + 1) * self.group {
                    let (total, mixed) = (&mut totals[row * dim..][..dim], &mixed[row * dim..][..dim]);
                    fold_row::<I>(&mut wholes[row], total, parts.as_chunks().0[row], mixed);
                }
            }
        });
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

#[inline(always)]
fn fold_row<I: Isa>(whole: &mut Softmax, total: &mut [f32], part: Softmax, mixed: &[f32]) {
    let peak = whole[0].max(part[0]);
    let (old, new) = (math::exp::<I>(whole[0] - peak), math::exp::<I>(part[0] - peak));
    *whole = [peak, math::mul_add::<I>(whole[1], old, part[1] * new)];
    for (total, mixed) in total.iter_mut().zip(mixed) {
        *total = math::mul_add::<I>(*total, old, mixed * new);
    }
}
