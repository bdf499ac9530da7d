//! Ops whose result is computed a row at a time.
//!
//! For one that may run in place, the first operand is put in the result's row, unless the planner has
//! done so, and is then changed there. So no kernel is ever given an input and an output that overlap.

use std::array;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::{Binary, MAX_RANK, Node, Op, Reduce};
use kvern_quant::DType;

use super::strided::{Axes, Elements, Grid, LAST, Operand};
use super::{GRAIN, Run, elementwise, rowwise};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::Isa;
use crate::watch::Probe;

/// Rows that may be cut are handled in pieces this long, which stay in the first-level cache.
const PIECE: usize = 1 << 11;
/// The rows that are folded one after another before their result joins the others'.
pub const FOLD_BLOCK: usize = 256;

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (graph, counts, output) = (run.graph, run.counts, node.output());
    let (dtype, mut grid) = (graph[output].dtype, Grid::new(&graph[output].shape, counts));
    if grid.is_empty() {
        return;
    }
    let in_place = node.inputs.first().is_some_and(|first| run.memory.is_in_place(output, first.value));
    let (results, memory) = run.memory.write(Area::Value(output));
    let mut operands: [Operand; 3] = array::from_fn(|index| {
        let view = node.inputs.get(index).filter(|_| index > 0 || !in_place);
        view.map_or_else(Operand::default, |view| Operand::new(graph, memory, view, counts))
    });
    if let (DType::I32, Elements::Indices(indices)) = (dtype, operands[0].elements) {
        // Indices are copied by their bits, which a float could not hold.
        operands[0].elements = Elements::Floats(cast_slice(indices));
    }
    let operands = &mut operands[..node.inputs.len()];
    let alike = match node.op {
        Op::Copy => !matches!(operands[0].elements, Elements::Encoded(_)),
        op => op == Op::Assign || op.is_elementwise(),
    };
    if alike {
        grid.lengthen_rows(operands);
    }
    let axis = match node.op {
        Op::Concat { axis } | Op::Reduce { axis, .. } => axis + MAX_RANK - graph[output].shape.len(),
        _ => LAST,
    };
    let kernel = Kernel { isa: run.isa, op: node.op, axis, operands };
    let (tiling, piece, buffer_len) = kernel.cut(&grid, alike || axis != LAST);
    let probe = if dtype == DType::I32 { Probe::OFF } else { run.watch.on(node) };
    let results: &mut [f32] = &mut cast_slice_mut(results)[..grid.rows() * tiling.row_len];
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        let [first, second] = workspace.buffers([buffer_len; 2]);
        let columns = tile.columns().start..tile.columns().end.min(grid.lens[LAST]);
        for (row, mut at) in grid.rows_in(tile.rows()) {
            at[LAST] = columns.start;
            for result in tile.row(row)[..columns.len()].chunks_mut(piece) {
                kernel.apply(&at, result, [first, second]);
                probe.scan(row * tiling.row_len + at[LAST], result);
                at[LAST] += piece;
            }
        }
    });
}

struct Kernel<'a, I> {
    isa: I,
    op: Op,
    /// The axis that the op joins or folds.
    axis: usize,
    operands: &'a [Operand<'a>],
}

impl<I: Isa> Kernel<'_, I> {
    /// The tiles, the most elements to compute at a time, and the length of the buffers that takes.
    fn cut(&self, grid: &Grid, within_rows: bool) -> (Tiling, usize, usize) {
        let (width, row_len) = (grid.lens[LAST], grid.room[LAST]);
        let widest = self.operands.iter().map(|operand| operand.lens[LAST]).fold(width, usize::max);
        if !within_rows {
            return (Tiling { row_len, tile: [GRAIN.div_ceil(widest), row_len] }, width, widest);
        }
        let terms = if let Op::Reduce { .. } = self.op { self.operands[0].lens[self.axis].max(1) } else { 1 };
        let elements = GRAIN.div_ceil(terms).next_multiple_of(256);
        (Tiling { row_len, tile: [elements.div_ceil(row_len), elements] }, PIECE, PIECE)
    }

    /// Computes `x`, the elements of the result from `at` on.
    #[inline]
    fn apply(&self, at: &Axes, x: &mut [f32], [first, second]: [&mut [f32]; 2]) {
        let (isa, operands, len) = (self.isa, self.operands, x.len());
        let row_len = |operand: usize| operands[operand].lens[LAST];
        if self.op.may_run_in_place() && !matches!(self.op, Op::Fill(_)) {
            operands[0].copy(at, x);
        }
        let index_at = |operand: usize, column: usize| operands[operand].index(&moved(at, LAST, column));
        match self.op {
            Op::Copy => operands[0].copy(at, x),
            Op::Assign => operands[1].copy(at, x),
            Op::Concat { .. } => self.concat(at, x),
            Op::Fill(value) => x.fill(value),
            Op::Iota => cast_slice_mut(x).iter_mut().zip(0_i32..).for_each(|(x, index)| *x = index),
            Op::Gather => operands[0].copy(&moved(&[0; MAX_RANK], LAST - 1, index_at(1, 0)), x),
            Op::Take => {
                let pick = |column| operands[0].from(&moved(at, LAST, index_at(1, column)))[0];
                x.iter_mut().enumerate().for_each(|(column, x)| *x = pick(column));
            }
            Op::Spread { .. } => {
                x.fill(0.0);
                let added = operands[0].borrow(at, &mut first[..row_len(0)]);
                added.iter().enumerate().for_each(|(column, added)| x[index_at(1, column)] += added);
            }
            Op::Scale(factor) => elementwise::scale(isa, factor, x),
            Op::Unary(function) => elementwise::unary(isa, function, x),
            Op::Binary(function) => {
                elementwise::binary(isa, function, x, operands[1].borrow(at, &mut first[..len]))
            }
            Op::Select => {
                let [condition, otherwise] = self.others(at, [first, second], len);
                elementwise::select(isa, x, condition, otherwise);
            }
            Op::Glu(activation) => {
                elementwise::glu(isa, activation, x, operands[1].borrow(at, &mut first[..len]))
            }
            Op::Reduce { kind, .. } if self.axis == LAST => {
                x[0] = rowwise::reduce(isa, kind, operands[0].borrow(at, &mut first[..row_len(0)]));
            }
            Op::Reduce { kind, .. } => self.fold_rows(kind, at, x, [&mut first[..len], &mut second[..len]]),
            Op::TopK => {
                let row = operands[0].borrow(at, &mut first[..row_len(0)]);
                rowwise::top_k(row, cast_slice_mut(&mut second[..row.len()]), cast_slice_mut(x));
            }
            Op::RmsNorm { epsilon } => {
                rowwise::rms_norm(isa, epsilon, x, operands[1].borrow(at, &mut first[..len]))
            }
            Op::LayerNorm { epsilon } => {
                rowwise::layer_norm(isa, epsilon, x, self.others(at, [first, second], len))
            }
            Op::Softmax => rowwise::softmax(isa, x),
            Op::Rope(pairing) => rowwise::rope(isa, pairing, x, self.others(at, [first, second], row_len(1))),
            Op::CrossEntropy => {
                let logits = &mut first[..row_len(0)];
                operands[0].copy(at, logits);
                x[0] = rowwise::cross_entropy(isa, logits, index_at(1, 0));
            }
            op => unreachable!("{} has its own kernel", op.name()),
        }
    }

    /// `len` elements of the second and third operands.
    fn others<'b>(&'b self, at: &Axes, [first, second]: [&'b mut [f32]; 2], len: usize) -> [&'b [f32]; 2] {
        [self.operands[1].borrow(at, &mut first[..len]), self.operands[2].borrow(at, &mut second[..len])]
    }

    fn concat(&self, at: &Axes, mut x: &mut [f32]) {
        let mut index = at[self.axis];
        for part in self.operands {
            let len = part.lens[self.axis];
            if self.axis == LAST {
                part.copy(at, x.split_off_mut(..len).expect("the parts fill the row"));
            } else if index < len {
                return part.copy(&moved(at, self.axis, index), x);
            } else {
                index -= len;
            }
        }
    }

    /// Folds an axis other than the last, in blocks, so that a long sum stays accurate.
    fn fold_rows(&self, kind: Reduce, at: &Axes, x: &mut [f32], [block, buffer]: [&mut [f32]; 2]) {
        let (source, len) = (&self.operands[0], self.operands[0].lens[self.axis]);
        let (function, start) = match kind {
            Reduce::Sum | Reduce::Mean => (Binary::Add, 0.0),
            Reduce::Max => (Binary::Max, f32::NEG_INFINITY),
            Reduce::Min => (Binary::Min, f32::INFINITY),
        };
        x.fill(start);
        for first in (0..len).step_by(FOLD_BLOCK) {
            block.fill(start);
            for index in first..len.min(first + FOLD_BLOCK) {
                elementwise::binary(
                    self.isa,
                    function,
                    block,
                    source.borrow(&moved(at, self.axis, index), buffer),
                );
            }
            elementwise::binary(self.isa, function, x, block);
        }
        if kind == Reduce::Mean {
            x.iter_mut().for_each(|sum| *sum /= len as f32);
        }
    }
}

fn moved(at: &Axes, axis: usize, index: usize) -> Axes {
    let mut moved = *at;
    moved[axis] = index;
    moved
}
