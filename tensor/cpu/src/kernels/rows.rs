//! Ops that work row by row. The first operand is put in the output row, unless the planner has done so
//! by running the op in place, and is then changed there.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::{Dim, Graph, Node, Op, Origin, Reduce, Shape, View};
use kvern_quant::DType;

use super::elementwise::{binary, glu, rms_norm, rope, unary};
use super::{GRAIN, Run};
use crate::memory::{Area, Reader, Table};
use crate::pool::Tiling;
use crate::simd::{Isa, math, vectorised};

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, graph, counts) = (run.isa, run.graph, run.counts);
    let shape = &graph[node.output].shape;
    if shape.len_at(counts) == 0 {
        return;
    }
    let in_place = run.memory.is_in_place(node.output, node.inputs[0].value);
    let (results, memory) = run.memory.write(Area::Value(node.output));
    let operand = |index: usize| {
        let view = node.inputs.get(index).filter(|_| index > 0 || !in_place);
        view.map_or(Operand::None, |view| Operand::new(graph, memory, view))
    };
    let operands = Operands { node, counts, data: [0, 1, 2].map(operand) };

    let slabs = Slabs::new(shape, counts);
    let results = &mut cast_slice_mut(results)[..slabs.count * slabs.len];
    let tiling = Tiling { row_len: slabs.len, tile: [GRAIN.div_ceil(slabs.len), slabs.len] };
    let widest = node.inputs[0].columns(counts).0.max(slabs.width.max());
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        let [first, second] = workspace.buffers([widest; 2]);
        vectorised!(isa, {
            for slab in tile.rows() {
                for row in 0..slabs.rows {
                    let result = &mut tile.row(slab)[slabs.row(row, counts)];
                    operands.apply::<I>(slab * slabs.rows + row, result, [first, second]);
                }
            }
        });
    });
}

/// An output as one slab of rows for each index of its first axis, which is what tasks share out.
struct Slabs<'a> {
    count: usize,
    /// The elements from one slab to the next, with the gaps that counts below their maxima leave.
    len: usize,
    /// The rows of a slab that are in use.
    rows: usize,
    middle_axes: &'a [Dim],
    width: Dim,
}

impl<'a> Slabs<'a> {
    fn new(shape: &'a Shape, counts: &[usize]) -> Self {
        let (count, middle_axes, width) = match shape[..] {
            [first, ref middle @ .., last] => (first.at(counts), middle, last),
            _ => (1, &[][..], shape[0]),
        };
        let len = middle_axes.iter().map(|dim| dim.max()).product::<usize>() * width.max();
        Self { count, len, rows: middle_axes.iter().map(|dim| dim.at(counts)).product(), middle_axes, width }
    }

    /// Where a row lies in its slab.
    fn row(&self, mut row: usize, counts: &[usize]) -> Range<usize> {
        let (mut start, mut stride) = (0, self.width.max());
        for dim in self.middle_axes.iter().rev() {
            start += row % dim.at(counts) * stride;
            (row, stride) = (row / dim.at(counts), stride * dim.max());
        }
        start..start + self.width.at(counts)
    }
}

#[derive(Clone, Copy)]
enum Operand<'a> {
    /// It is already in the output, or the op has no such operand.
    None,
    Floats(&'a [f32]),
    Indices(&'a [i32]),
    Table(Table<'a>),
}

impl<'a> Operand<'a> {
    fn new(graph: &Graph, memory: Reader<'a>, view: &View) -> Self {
        let value = &graph[view.value];
        match memory.weights.table(graph, view) {
            Some(table) => Self::Table(table),
            None if (value.dtype, &value.origin) == (DType::I32, &Origin::Input) => {
                Self::Indices(memory.indices(view.value))
            }
            None => Self::Floats(memory.floats(view.value)),
        }
    }
}

struct Operands<'a> {
    node: &'a Node,
    counts: &'a [usize],
    data: [Operand<'a>; 3],
}

impl Operands<'_> {
    #[inline(always)]
    fn apply<I: Isa>(&self, row: usize, x: &mut [f32], [first, second]: [&mut [f32]; 2]) {
        if self.node.op.may_run_in_place() {
            self.copy(0, row, x);
        }
        match self.node.op {
            Op::Copy => self.copy(0, row, x),
            Op::Concat => {
                let (left, right) = x.split_at_mut(self.node.inputs[0].columns(self.counts).0);
                self.copy(0, row, left);
                self.copy(1, row, right);
            }
            Op::Gather => {
                let Operand::Indices(indices) = self.data[1] else { unreachable!("indices are I32 inputs") };
                self.copy(0, indices[row] as usize, x);
            }
            Op::Reduce(Reduce::Sum) => x[0] = math::sum(self.borrow(0, row, first)),
            Op::Unary(function) => unary::<I>(function, x),
            Op::Binary(function) => binary(function, x, self.borrow(1, row, first)),
            Op::RmsNorm { epsilon } => rms_norm(epsilon, x, self.borrow(1, row, first)),
            Op::Rope(pairing) => rope(pairing, x, self.borrow(1, row, first), self.borrow(2, row, second)),
            Op::Glu(activation) => glu::<I>(activation, x, self.borrow(1, row, first)),
            Op::Linear | Op::WriteRows | Op::PagedAttention { .. } => {
                unreachable!("these have their own kernels")
            }
        }
    }

    /// A row of an operand, put in `buffer` only if it does not lie in one piece.
    fn borrow<'b>(&'b self, operand: usize, row: usize, buffer: &'b mut [f32]) -> &'b [f32] {
        let view = &self.node.inputs[operand];
        match (self.data[operand], view.columns(self.counts)) {
            (Operand::Floats(elements), (len, 1)) => &elements[view.row_start(row, self.counts)..][..len],
            (_, (len, _)) => {
                self.copy(operand, row, &mut buffer[..len]);
                &buffer[..len]
            }
        }
    }

    fn copy(&self, operand: usize, row: usize, target: &mut [f32]) {
        let view = &self.node.inputs[operand];
        let (start, stride) = (|| view.row_start(row, self.counts), view.columns(self.counts).1);
        match self.data[operand] {
            Operand::None => {}
            Operand::Table(table) => table.decode_row(row, target),
            Operand::Floats(elements) if stride == 1 => {
                target.copy_from_slice(&elements[start()..][..target.len()])
            }
            Operand::Floats(elements) => pick(&elements[start()..], stride, target, |element| element),
            Operand::Indices(elements) => {
                pick(&elements[start()..], stride, target, |element| element as f32)
            }
        }
    }
}

fn pick<T: Copy>(elements: &[T], stride: usize, target: &mut [f32], convert: impl Fn(T) -> f32) {
    target.iter_mut().enumerate().for_each(|(index, value)| *value = convert(elements[index * stride]));
}
