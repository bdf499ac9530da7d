//! One panel of a matmul's results for some tokens, with the GLU that may follow and the numeric checks.

use std::ops::Range;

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
    routines: &'a Routines<I>,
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
        routines: &'a Routines<I>,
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

    /// The length of the first buffer that [`multiply`](Self::multiply) takes.
    pub fn buffer_len(&self) -> usize {
        self.routines.buffer_len + self.matrix.panels.spare_len()
    }

    /// Leaves in `sums` a panel's width of results for each token, from `column` on.
    pub fn multiply(
        &self,
        left: &Left,
        expert: usize,
        column: usize,
        [buffer, sums, up_sums]: [&mut [f32]; 3],
    ) {
        let check = |probe: Probe, row_len: usize, first: usize, sums: &[f32]| {
            for (index, sums) in sums.chunks(PANEL).enumerate().take_while(|_| probe.is_on()) {
                probe.scan((left.row_of)(index) * row_len + first, &sums[..PANEL.min(row_len - first)]);
            }
        };
        let mut multiply = |matrix: &Matrix, sums: &mut [f32]| {
            let (first, &Left { input, shape, .. }) = (matrix.first_row + column, left);
            let (buffer, spare) = buffer.split_at_mut(self.routines.buffer_len);
            let panel = matrix.panels.panel(expert, first, spare);
            (self.routines.multiply)(
                self.isa,
                Task { panel, input, shape, tokens: left.tokens.clone(), sums, buffer },
            );
            check(matrix.probe, matrix.rows, first, sums);
        };
        multiply(&self.matrix, sums);
        if let Some(Gating { activation, up, probe }) = &self.gating {
            multiply(up, up_sums);
            elementwise::glu(self.isa, *activation, sums, up_sums);
            check(*probe, self.row_len, column, sums);
        }
    }
}

/// Puts as many of a panel's results at the start of `row` as fit.
#[inline]
pub fn store(sums: &[f32; PANEL], row: &mut [f32]) {
    match row.first_chunk_mut() {
        Some(whole_panel) => *whole_panel = *sums,
        None => row.copy_from_slice(&sums[..row.len()]),
    }
}
