//! Some panels of a matmul's results for some tokens, with the GLU that may follow and the numeric checks.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::{Activation, Graph, Node, Op};

use super::{Routines, Task};
use crate::formats::PANEL;
use crate::kernels::elementwise;
use crate::memory::{Panels, Weights};
use crate::simd::Isa;
use crate::watch::{Probe, Watch};

/// The weights that one stored result comes from.
pub struct Matmul<'a, I> {
    isa: I,
    pub routines: Routines<I>,
    matrix: Matrix<'a>,
    gating: Option<Gating<'a>>,
    /// The results for each token.
    pub row_len: usize,
}

/// A matrix, or one for each expert, and what checks the matmuls with it.
struct Matrix<'a> {
    panels: Panels<'a>,
    rows: usize,
    /// The first row that is used, which is the middle one if the matrix holds both parts of a GLU.
    first_row: usize,
    probe: Probe<'a>,
}

/// What turns a matmul into a GLU.
struct Gating<'a> {
    activation: Activation,
    up: Matrix<'a>,
    probe: Probe<'a>,
}

/// Some tokens of a prepared input.
pub struct Left<'a> {
    pub input: &'a [u8],
    /// The tokens and columns of the input.
    pub shape: [usize; 2],
    pub tokens: Range<usize>,
    /// The row of the result that the first, second and later of those tokens belong to.
    pub row_of: &'a dyn Fn(usize) -> usize,
}

impl<'a, I: Isa> Matmul<'a, I> {
    /// `nodes` are one matmul, or one or two and their GLU.
    pub fn new(
        isa: I,
        routines: Routines<I>,
        graph: &Graph,
        weights: &'a Weights,
        watch: &'a Watch,
        nodes: &[Node],
    ) -> Self {
        let matrix = |node: &Node, first_row: usize| {
            let (panels, rows) =
                (weights.panels(graph, node.inputs[1].value), graph[node.output()].shape.columns().max());
            Matrix { panels, rows, first_row, probe: watch.on(node) }
        };
        let gating = match nodes {
            [.., up, glu @ Node { op: Op::Glu(activation), inputs, .. }] => Some(Gating {
                activation: *activation,
                up: matrix(up, inputs[1].offset),
                probe: watch.on(glu),
            }),
            _ => None,
        };
        let row_len = graph[nodes[nodes.len() - 1].output()].shape.columns().max();
        Self { isa, routines, matrix: matrix(&nodes[0], 0), gating, row_len }
    }

    /// How many panels are read side by side.
    fn streams(&self, tokens: usize) -> usize {
        let are_packed =
            self.matrix.panels.is_packed() && self.gating.iter().all(|gating| gating.up.panels.is_packed());
        if tokens == 1 && are_packed { self.routines.lone_panels } else { 1 }
    }

    /// The columns of the result in a task: a panel for each stream, if that leaves every thread a few tasks.
    pub fn task_width(&self, tokens: usize, threads: usize) -> usize {
        PANEL * self.streams(tokens).min(self.row_len.div_ceil(2 * threads * PANEL)).max(1)
    }

    /// The lengths of the buffers that [`multiply`](Self::multiply) takes.
    pub fn buffer_lens(&self, tokens: usize) -> [usize; 3] {
        let sums = tokens * self.streams(tokens) * PANEL;
        [self.routines.buffer_len + self.matrix.panels.spare_len(), sums, sums]
    }

    /// Gives `take` each line of results in `columns`, with the index of its token and its distance from their start.
    pub fn multiply(
        &self,
        left: &Left,
        expert: usize,
        columns: Range<usize>,
        [buffer, sums, up_sums]: [&mut [f32]; 3],
        mut take: impl FnMut(usize, usize, &[f32; PANEL]),
    ) {
        // Each stream has its own part of the columns, so that it is as long as may be.
        let distance = columns.len().div_ceil(self.streams(left.tokens.len())).next_multiple_of(PANEL);
        for first in (columns.start..columns.start + distance).step_by(PANEL) {
            let starts = Starts { first, distance, count: (columns.end - first).div_ceil(distance) };
            let len = left.tokens.len() * starts.count * PANEL;
            self.multiply_panels(left, expert, starts, [buffer, &mut sums[..len], &mut up_sums[..len]]);
            starts
                .lines(&sums[..len])
                .for_each(|(token, column, line)| take(token, column - columns.start, line));
        }
    }

    fn multiply_panels(
        &self,
        left: &Left,
        expert: usize,
        starts: Starts,
        [buffer, sums, up_sums]: [&mut [f32]; 3],
    ) {
        let check = |probe: Probe, row_len: usize, first_row: usize, sums: &[f32]| {
            for (token, column, line) in starts.lines(sums).take_while(|_| probe.is_on()) {
                let column = first_row + column;
                probe.scan((left.row_of)(token) * row_len + column, &line[..PANEL.min(row_len - column)]);
            }
        };
        let mut multiply = |matrix: &Matrix, sums: &mut [f32]| {
            let (buffer, spare) = buffer.split_at_mut(self.routines.buffer_len);
            let panel = matrix.panels.panel(
                expert,
                matrix.first_row + starts.first,
                [starts.count - 1, starts.distance],
            );
            let (tokens, spare) = (left.tokens.clone(), cast_slice_mut(spare));
            (self.routines.multiply)(
                self.isa,
                Task { panel, input: left.input, shape: left.shape, tokens, sums, buffer, spare },
            );
            check(matrix.probe, matrix.rows, matrix.first_row, sums);
        };
        multiply(&self.matrix, sums);
        if let Some(Gating { activation, up, probe }) = &self.gating {
            multiply(up, up_sums);
            elementwise::glu(self.isa, *activation, sums, up_sums);
            check(*probe, self.row_len, 0, sums);
        }
    }
}

/// The first columns of the panels that are read side by side.
#[derive(Clone, Copy)]
struct Starts {
    first: usize,
    distance: usize,
    count: usize,
}

impl Starts {
    /// Each line of sums with the index of its token and its first column. Only a lone token has several panels.
    fn lines(self, sums: &[f32]) -> impl Iterator<Item = (usize, usize, &[f32; PANEL])> {
        sums.as_chunks().0.iter().enumerate().map(move |(index, line)| match self.count {
            1 => (index, self.first, line),
            _ => (0, self.first + index * self.distance, line),
        })
    }
}
