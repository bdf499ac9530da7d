//! The gated delta rule, and the selective scan that lacks its correction. The columns of a head's matrix are
//! independent, so one panel of them goes through a whole sequence before the next, and stays in the first-level cache.

use std::ops::Range;

use bytemuck::{Zeroable, cast};
use kvern_graph::{Node, Op, Slot};

use super::{Task, for_each_part};
use crate::formats::{PANEL, TILES};
use crate::kernels::Run;
use crate::simd::{Isa, LANES, math, request, vectorised};

/// One row of a panel of the matrix.
type Line = [f32; PANEL];
type Vectors<I> = [<I as Isa>::Floats; TILES];

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, counts, key_heads) = (run.isa, run.counts, node.inputs[3].shape[1].max());
    let [heads, key_dim, value_dim] = [1, 2, 3].map(|axis| node.inputs[0].shape[axis].max());
    let matrix_len = key_dim * value_dim;
    for_each_part(run, node, [heads * matrix_len, matrix_len], value_dim, |task, workspace| {
        let head = Head {
            isa,
            corrects: node.op == Op::DeltaRule,
            operands: [2, 3, 4, 5, 6].map(|operand| task.memory.dense(&node.inputs[operand], counts)),
            index: task.results.columns().start / value_dim,
            heads,
            key_heads,
            key_dim,
            value_dim,
        };
        let [lines] = workspace.buffers([key_dim * PANEL]);
        let mut first = 0;
        for sequence in task.moves.chunk_by(|_, next| next[0] == Slot::NONE) {
            head.follow(task, first..first + sequence.len(), lines.as_chunks_mut().0);
            first += sequence.len();
        }
    });
}

struct Head<'a, I> {
    isa: I,
    corrects: bool,
    /// The queries, keys, values, log decays and strengths of all heads.
    operands: [&'a [f32]; 5],
    index: usize,
    heads: usize,
    key_heads: usize,
    key_dim: usize,
    value_dim: usize,
}

impl<I: Isa> Head<'_, I> {
    /// Takes the matrix through the tokens of one sequence, with `lines` as working memory.
    fn follow(&self, task: &mut Task, tokens: Range<usize>, lines: &mut [Line]) {
        let (Task { moves, slots, results, saved, .. }, width) = (task, self.value_dim);
        let slot = |index: i32| usize::try_from(index).ok();
        let [source, first_target] = moves[tokens.start].map(slot);
        // One token works in the slot that it saves. Memory is fastest in order, so the matrix moves as a whole.
        let direct = source.zip(first_target).filter(|_| tokens.len() == 1 && width.is_multiple_of(PANEL));
        if let Some((source, target)) = direct {
            slots.copy_row(source, target);
        }
        for first in (0..width).step_by(PANEL) {
            let columns = first..width.min(first + PANEL);
            if let Some((_, target)) = direct {
                let panel = &mut slots.row(target).as_chunks_mut().0[first / PANEL..];
                self.step(tokens.start, first, panel, width / PANEL, &mut results.row(tokens.start)[columns]);
                continue;
            }
            lines.fill([0.0; PANEL]);
            if let Some(source) = source {
                for (line, row) in lines.iter_mut().zip(slots.row(source).chunks_exact(width)) {
                    line[..columns.len()].copy_from_slice(&row[columns.clone()]);
                }
            }
            for token in tokens.clone() {
                self.step(token, first, lines, 1, &mut results.row(token)[columns.clone()]);
                let Some(target) = slot(moves[token][1]) else { continue };
                for (row, line) in slots.row(target).chunks_exact_mut(width).zip(&*lines) {
                    row[columns.clone()].copy_from_slice(&line[..columns.len()]);
                }
            }
        }
        for target in moves[tokens].iter().filter_map(|&[_, target]| slot(target)) {
            saved.scan(slots.start(target), slots.row(target));
        }
    }

    /// Takes the panel from column `first`, which is every `stride`th of `lines`, through one token.
    fn step(&self, token: usize, first: usize, lines: &mut [Line], stride: usize, results: &mut [f32]) {
        let &Self { isa, operands: [queries, keys, values, log_decays, strengths], key_dim, .. } = self;
        let head = token * self.heads + self.index;
        let key_head = token * self.key_heads + self.index / (self.heads / self.key_heads);
        let [query, key] = [queries, keys].map(|all| &all[key_head * key_dim..][..key_dim]);
        let (given, decay, strength) = (
            &values[head * self.value_dim + first..][..results.len()],
            log_decays[head].exp(),
            strengths[head],
        );
        for (part, row_len) in [
            (query, self.key_heads * key_dim),
            (key, self.key_heads * key_dim),
            (given, self.heads * self.value_dim),
        ] {
            part.chunks(LANES).for_each(|line| request(line, row_len * size_of::<f32>()));
        }
        let mut value = [0.0; PANEL];
        value[..given.len()].copy_from_slice(given);
        let result = if self.corrects {
            vectorised!(isa, correct(isa, lines, stride, [query, key], value, [decay, strength]))
        } else {
            vectorised!(isa, accumulate(isa, lines, stride, [query, key], value, [decay, strength]))
        };
        results.copy_from_slice(&result[..results.len()]);
    }
}

/// Decays a panel, corrects what the key recalls from it towards the value, and returns what the query recalls.
#[inline(always)]
fn correct<I: Isa>(
    isa: I,
    lines: &mut [Line],
    stride: usize,
    [query, key]: [&[f32]; 2],
    value: Line,
    [decay, strength]: [f32; 2],
) -> Line {
    let query = &query[..key.len()];
    // What the query recalls afterwards follows from what it recalls before, and from its overlap with the key.
    let (mut by_key, mut by_query, mut overlap) = (Vectors::<I>::zeroed(), Vectors::<I>::zeroed(), 0.0);
    for row in 0..key.len() {
        let line: Vectors<I> = cast(lines[row * stride]);
        for tile in 0..TILES {
            by_key[tile] = isa.mul_add(isa.splat(key[row]), line[tile], by_key[tile]);
            by_query[tile] = isa.mul_add(isa.splat(query[row]), line[tile], by_query[tile]);
        }
        overlap = math::mul_add::<I>(query[row], key[row], overlap);
    }
    let (mut correction, mut recalled): (Vectors<I>, _) = (cast(value), by_query);
    for tile in 0..TILES {
        let miss = isa.mul_add(by_key[tile], isa.splat(-decay), correction[tile]);
        correction[tile] = isa.mul(miss, isa.splat(strength));
        let kept = isa.mul(by_query[tile], isa.splat(decay));
        recalled[tile] = isa.mul_add(correction[tile], isa.splat(overlap), kept);
    }
    for row in 0..key.len() {
        let mut line: Vectors<I> = cast(lines[row * stride]);
        for tile in 0..TILES {
            let kept = isa.mul(line[tile], isa.splat(decay));
            line[tile] = isa.mul_add(isa.splat(key[row]), correction[tile], kept);
        }
        lines[row * stride] = cast(line);
    }
    cast(recalled)
}

/// Decays a panel, adds the key times the value, and returns what the query recalls.
#[inline(always)]
fn accumulate<I: Isa>(
    isa: I,
    lines: &mut [Line],
    stride: usize,
    [query, key]: [&[f32]; 2],
    value: Line,
    [decay, strength]: [f32; 2],
) -> Line {
    let query = &query[..key.len()];
    let (mut added, mut recalled): (Vectors<I>, _) = (cast(value), Vectors::<I>::zeroed());
    for tile in 0..TILES {
        added[tile] = isa.mul(added[tile], isa.splat(strength));
    }
    for row in 0..key.len() {
        let mut line: Vectors<I> = cast(lines[row * stride]);
        for tile in 0..TILES {
            let kept = isa.mul(line[tile], isa.splat(decay));
            line[tile] = isa.mul_add(isa.splat(key[row]), added[tile], kept);
            recalled[tile] = isa.mul_add(isa.splat(query[row]), line[tile], recalled[tile]);
        }
        lines[row * stride] = cast(line);
    }
    cast(recalled)
}
