//! The gated delta rule, and the selective scan that lacks its correction. The columns of a head's matrix are
//! independent, so one panel of them goes through many tokens before the next, and stays in the first-level cache.

use std::ops::Range;

use bytemuck::{Zeroable, cast};
use kvern_graph::{Node, Op, Slot};

use super::{Task, for_each_part};
use crate::formats::{PANEL, TILES};
use crate::kernels::{Run, store_line};
use crate::simd::{Isa, LANES, fill_uncached, math, request, request_soon, vectorised};

/// How many elements ahead a slot is asked for.
const LOAD_AHEAD: usize = 1 << 10;

/// One row of a panel of the matrix.
type Line = [f32; PANEL];
/// A token's decay, its strength, and the dot product of its query and key.
type Factors = [f32; 3];
type Vectors<I> = [<I as Isa>::Floats; TILES];

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, counts, key_heads) = (run.isa, run.counts, node.inputs[3].shape[1].max());
    let [heads, key_dim, value_dim] = [1, 2, 3].map(|axis| node.inputs[0].shape[axis].max());
    let matrix_len = key_dim * value_dim;
    for_each_part(run, node, [heads * matrix_len, matrix_len], value_dim, |task, workspace| {
        let index = task.results.columns().start / value_dim;
        let head = Head {
            isa,
            corrects: node.op == Op::DeltaRule,
            operands: [2, 3, 4, 5, 6].map(|operand| task.memory.dense(&node.inputs[operand], counts)),
            index,
            heads,
            key_index: index / (heads / key_heads),
            key_heads,
            key_dim,
            value_dim,
        };
        let [lines, factors] =
            workspace.buffers([key_dim * value_dim.next_multiple_of(PANEL), 3 * task.moves.len()]);
        let factors = factors.as_chunks_mut().0;
        head.fill_factors(factors);
        let mut first = 0;
        for sequence in task.moves.chunk_by(|_, next| next[0] == Slot::NONE) {
            head.follow(task, first..first + sequence.len(), factors, lines.as_chunks_mut().0);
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
    /// The head of the queries and keys.
    key_index: usize,
    key_heads: usize,
    key_dim: usize,
    value_dim: usize,
}

impl<I: Isa> Head<'_, I> {
    #[inline(always)]
    fn query_and_key(&self, token: usize) -> [&[f32]; 2] {
        let start = (token * self.key_heads + self.key_index) * self.key_dim;
        [&self.operands[0][start..][..self.key_dim], &self.operands[1][start..][..self.key_dim]]
    }

    /// Works out once what every panel needs of each token.
    fn fill_factors(&self, factors: &mut [Factors]) {
        let [.., log_decays, strengths] = self.operands;
        vectorised!(self.isa, {
            for (token, factors) in factors.iter_mut().enumerate() {
                let ([query, key], head) = (self.query_and_key(token), token * self.heads + self.index);
                let overlap = if self.corrects { math::dot::<I>(query, key) } else { 0.0 };
                *factors = [log_decays[head].exp(), strengths[head], overlap];
            }
        });
    }

    /// Takes the matrix through the tokens of one sequence. Meanwhile `lines` holds it, one panel after another.
    fn follow(&self, task: &mut Task, tokens: Range<usize>, factors: &[Factors], lines: &mut [Line]) {
        let (Task { moves, slots, results, saved, .. }, width) = (task, self.value_dim);
        let slot = |index: i32| usize::try_from(index).ok();
        match slot(moves[tokens.start][0]) {
            Some(source) => self.load(slots.row(source), lines),
            None => lines.fill([0.0; PANEL]),
        }
        let mut start = tokens.start;
        for run in moves[tokens].split_inclusive(|&[_, target]| slot(target).is_some()) {
            for (panel, first) in lines.chunks_exact_mut(self.key_dim).zip((0..width).step_by(PANEL)) {
                for token in start..start + run.len() {
                    let results = &mut results.row(token)[first..width.min(first + PANEL)];
                    self.step(token, factors[token], first, panel, results);
                }
            }
            start += run.len();
            if let Some(target) = slot(run[run.len() - 1][1]) {
                self.save(lines, slots.row(target));
                saved.scan(slots.start(target), slots.row(target));
            }
        }
    }

    fn load(&self, matrix: &[f32], lines: &mut [Line]) {
        vectorised!(self.isa, {
            for (index, row) in matrix.chunks_exact(self.value_dim).enumerate() {
                for (panel, part) in row.chunks(PANEL).enumerate() {
                    (0..TILES).for_each(|tile| request(part, (LOAD_AHEAD + tile * LANES) * size_of::<f32>()));
                    load_line(part, &mut lines[panel * self.key_dim + index]);
                }
            }
        });
    }

    /// All the weights will pass through the caches before a slot is next read.
    fn save(&self, lines: &[Line], matrix: &mut [f32]) {
        if !self.value_dim.is_multiple_of(PANEL) {
            for (index, row) in matrix.chunks_exact_mut(self.value_dim).enumerate() {
                let parts = row.chunks_mut(PANEL).zip(lines[index..].iter().step_by(self.key_dim));
                parts.for_each(|(part, line)| store_line(line, part));
            }
            return;
        }
        let by_row = (0..self.key_dim).flat_map(|row| lines[row..].iter().step_by(self.key_dim));
        fill_uncached(matrix.as_chunks_mut().0, by_row);
    }

    /// Takes the panel from column `first` through one token.
    fn step(&self, token: usize, factors: Factors, first: usize, lines: &mut [Line], results: &mut [f32]) {
        let (isa, [query, key]) = (self.isa, self.query_and_key(token));
        let given =
            &self.operands[2][(token * self.heads + self.index) * self.value_dim + first..][..results.len()];
        vectorised!(isa, {
            // Tokens lie too far apart for the hardware to foresee the next.
            for at in (0..self.key_dim).step_by(LANES) {
                request_soon(query, self.key_heads * self.key_dim + at);
                request_soon(key, self.key_heads * self.key_dim + at);
            }
            for tile in 0..TILES {
                request_soon(given, 2 * self.heads * self.value_dim + tile * LANES);
                request_soon(results, 2 * self.heads * self.value_dim + tile * LANES);
            }
            let mut value = [0.0; PANEL];
            load_line(given, &mut value);
            let result = if self.corrects {
                correct(isa, lines, [query, key], value, factors)
            } else {
                accumulate(isa, lines, [query, key], value, factors)
            };
            store_line(&result, results);
        });
    }
}

/// Fills a line with up to so many values, and then zeros.
#[inline(always)]
fn load_line(values: &[f32], line: &mut Line) {
    if let Some(whole) = values.first_chunk() {
        *line = *whole;
    } else {
        line.fill(0.0);
        line[..values.len()].copy_from_slice(values);
    }
}

/// Decays a panel, corrects what the key recalls from it towards the value, and returns what the query recalls.
#[inline(always)]
fn correct<I: Isa>(
    isa: I,
    lines: &mut [Line],
    [query, key]: [&[f32]; 2],
    value: Line,
    [decay, strength, overlap]: Factors,
) -> Line {
    let (query, lines) = (&query[..key.len()], &mut lines[..key.len()]);
    // What the query recalls afterwards follows from what it recalls before, and from its overlap with the key.
    let (mut by_key, mut by_query) = (Vectors::<I>::zeroed(), Vectors::<I>::zeroed());
    for row in 0..key.len() {
        let line: Vectors<I> = cast(lines[row]);
        for tile in 0..TILES {
            by_key[tile] = isa.mul_add(isa.splat(key[row]), line[tile], by_key[tile]);
            by_query[tile] = isa.mul_add(isa.splat(query[row]), line[tile], by_query[tile]);
        }
    }
    let (mut correction, mut recalled): (Vectors<I>, _) = (cast(value), by_query);
    for tile in 0..TILES {
        let miss = isa.mul_add(by_key[tile], isa.splat(-decay), correction[tile]);
        correction[tile] = isa.mul(miss, isa.splat(strength));
        let kept = isa.mul(by_query[tile], isa.splat(decay));
        recalled[tile] = isa.mul_add(correction[tile], isa.splat(overlap), kept);
    }
    for row in 0..key.len() {
        let mut line: Vectors<I> = cast(lines[row]);
        for tile in 0..TILES {
            let kept = isa.mul(line[tile], isa.splat(decay));
            line[tile] = isa.mul_add(isa.splat(key[row]), correction[tile], kept);
        }
        lines[row] = cast(line);
    }
    cast(recalled)
}

/// Decays a panel, adds the key times the value, and returns what the query recalls.
#[inline(always)]
fn accumulate<I: Isa>(
    isa: I,
    lines: &mut [Line],
    [query, key]: [&[f32]; 2],
    value: Line,
    [decay, strength, _]: Factors,
) -> Line {
    let (query, lines) = (&query[..key.len()], &mut lines[..key.len()]);
    let (mut added, mut recalled): (Vectors<I>, _) = (cast(value), Vectors::<I>::zeroed());
    for tile in 0..TILES {
        added[tile] = isa.mul(added[tile], isa.splat(strength));
    }
    for row in 0..key.len() {
        let mut line: Vectors<I> = cast(lines[row]);
        for tile in 0..TILES {
            let kept = isa.mul(line[tile], isa.splat(decay));
            line[tile] = isa.mul_add(isa.splat(key[row]), added[tile], kept);
            recalled[tile] = isa.mul_add(isa.splat(query[row]), line[tile], recalled[tile]);
        }
        lines[row] = cast(line);
    }
    cast(recalled)
}
