//! The mask of sparse attention: which blocks of positions each token attends to. A task is one token.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::Node;

use super::panels;
use crate::formats::PANEL;
use crate::kernels::floats::FloatMatmul;
use crate::kernels::{Run, rowwise};
use crate::memory::{Area, Pages, States};
use crate::pool::Tiling;
use crate::simd::Isa;

const WORD: usize = i32::BITS as usize;

/// A bit for each token and block.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub words: &'a [i32],
    pub row_len: usize,
    pub block_len: usize,
}

impl Mask<'_> {
    pub fn selects_any(self, token: usize, positions: Range<usize>) -> bool {
        self.blocks(positions).any(|block| self.has(token, block))
    }

    /// Lowers to −∞ the scores of the positions from `first` on that the token does not select.
    pub fn hide(self, token: usize, first: usize, scores: &mut [f32]) {
        let end = first + scores.len();
        for block in self.blocks(first..end).filter(|&block| !self.has(token, block)) {
            let [from, to] =
                [block, block + 1].map(|block| (block * self.block_len).clamp(first, end) - first);
            scores[from..to].fill(f32::NEG_INFINITY);
        }
    }

    fn blocks(self, positions: Range<usize>) -> Range<usize> {
        positions.start / self.block_len..positions.end.div_ceil(self.block_len)
    }

    fn has(self, token: usize, block: usize) -> bool {
        self.words[token * self.row_len + block / WORD] >> (block % WORD) & 1 == 1
    }
}

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, block_len: usize, kept: usize, states: &States) {
    let [queries, keys, spans, table] = &node.inputs[..] else { unreachable!("the builder gives four") };
    let (tokens, heads) = (queries.shape[0].at(run.counts), queries.shape[1].max());
    let (isa, row_len) = (run.isa, run.graph[node.output()].shape[1].max());
    let (keys, table_len) = (&*states.of(run.graph, keys.value), table.shape[1].max());
    let (masks, memory) = run.memory.write(Area::Value(node.output()));
    let (queries, spans) = (memory.dense(queries, run.counts), memory.indices(spans.value).as_chunks().0);
    let masks: &mut [i32] = &mut cast_slice_mut(masks)[..tokens * row_len];
    run.pool.for_each_tile(masks, Tiling { row_len, tile: [1, row_len] }, |mut tile, workspace| {
        let token = tile.rows().start;
        let [sequence, start, end] = spans[token].map(|field| field as usize);
        let whole = start / block_len..end / block_len;
        let words = tile.row(token);
        words.fill(0);
        let mut select = |block: usize| words[block / WORD] |= 1 << (block % WORD);
        if end % block_len > 0 {
            select(whole.end);
        }
        if whole.len() <= kept {
            return whole.for_each(select);
        }
        // Room for the longest sequence, so that no later step allocates.
        let [scores, order, best, products, lines] =
            workspace.buffers([row_len * WORD, row_len * WORD, kept, heads * PANEL, PANEL * PANEL]);
        let (scores, order) = (&mut scores[..whole.len()], &mut order[..whole.len()]);
        let sequence = Sequence {
            keys,
            pages: &memory.indices(table.value)[sequence * table_len..],
            queries: &queries[token * heads * keys.head_dim..],
        };
        let last_positions = whole.clone().map(|block| (block + 1) * block_len - 1);
        sequence.score(isa, last_positions, scores, products, lines);
        let best: &mut [i32] = cast_slice_mut(best);
        rowwise::top_k(scores, cast_slice_mut(order), best);
        best.iter().for_each(|&index| select(whole.start + index as usize));
    });
}

/// One token's queries, and the keys of its sequence.
struct Sequence<'a> {
    keys: &'a Pages,
    pages: &'a [i32],
    queries: &'a [f32],
}

impl Sequence<'_> {
    /// Scores the keys at some ascending positions. `products` has a panel's room for each head.
    fn score<I: Isa>(
        &self,
        isa: I,
        positions: impl Iterator<Item = usize>,
        scores: &mut [f32],
        products: &mut [f32],
        lines: &mut [f32],
    ) {
        let (keys, mut multiplied) = (self.keys, None);
        for (position, score) in positions.zip(scores) {
            if multiplied.replace(position / PANEL) != Some(position / PANEL) {
                let page = self.pages[position / keys.page_len] as usize;
                let matmul = FloatMatmul {
                    rows: products.len() / PANEL,
                    left: self.queries,
                    left_stride: keys.head_dim,
                    panels: &[keys.keys(page, 0, position % keys.page_len / PANEL)],
                    sums: products,
                    sums_stride: PANEL,
                    fresh: true,
                };
                panels::multiply(isa, keys, matmul, lines.as_chunks_mut().0);
            }
            *score = products[position % PANEL..].iter().step_by(PANEL).map(|product| product.max(0.0)).sum();
        }
    }
}
