//! Matmuls with packed weights. A task is one panel of a weight times a block of tokens.

mod activations;
pub mod experts;
mod lone;
mod micro_kernel;
mod outliers;
mod panel;
mod quantised;
mod scheme;
mod source;

use std::array;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::{Graph, Node, Op, View};
use kvern_quant::DType;

use super::floats::{self, FloatMatmul};
use super::{Run, store_line};
use crate::formats::{Float, PANEL, with_format};
use crate::memory::{Area, Panel, WRITTEN, Weights};
use crate::pool::{Forecast, Pool, Tiling};
use crate::simd::{Isa, LANES, request_soon};
use activations::Quantiser;
use panel::{Left, Matmul};

/// How many rows of a result are asked for before they are written.
const ROWS_AHEAD: usize = 6;

/// The matmul routines of one type of weight.
#[derive(Clone, Copy)]
pub struct Routines<I> {
    /// How the input is prepared, unless it is used as it is.
    quantiser: Option<Quantiser<I>>,
    /// The most tokens in a task: few enough that they stay in cache from one panel to the next.
    tokens_per_task: usize,
    /// The most panels in a task of one token.
    lone_panels: usize,
    /// The `f32`s of working memory that a task needs.
    buffer_len: usize,
    multiply: fn(I, Task),
}

struct Task<'a> {
    panel: Panel<'a>,
    /// The prepared input, for all tokens.
    input: &'a [u8],
    /// The tokens and columns of the input.
    shape: [usize; 2],
    tokens: Range<usize>,
    /// Gets a panel's width of results for each token, or for each panel of a lone token.
    sums: &'a mut [f32],
    buffer: &'a mut [f32],
    /// Working memory for a panel that is not packed yet.
    spare: &'a mut [u8],
}

impl<I: Isa> Routines<I> {
    pub fn of(dtype: DType) -> Self {
        with_format!(dtype, |F|
            float => Self {
                quantiser: None,
                tokens_per_task: 96,
                lone_panels: 1,
                buffer_len: 0,
                multiply: multiply_floats::<I, F>,
            },
            quantised => Self {
                quantiser: Some(Quantiser::new::<F>()),
                tokens_per_task: 256,
                lone_panels: lone::panels::<I, F>(),
                buffer_len: quantised::buffer_len::<I, F>(),
                multiply: quantised::multiply::<I, F>,
            }
        )
    }

    /// The working memory that [`prepare`](Self::prepare) needs.
    pub fn scratch_bytes(&self, tokens: usize, width: usize) -> usize {
        self.quantiser.as_ref().map_or(0, |quantiser| quantiser.bytes(tokens, width))
    }

    /// Rows in the form that tasks read.
    fn prepare<'a>(
        &self,
        isa: I,
        pool: &mut Pool,
        rows: &'a [f32],
        width: usize,
        scratch: &'a mut [u8],
    ) -> &'a [u8] {
        let Some(quantiser) = &self.quantiser else { return cast_slice(rows) };
        quantiser.quantise(isa, pool, rows, width, scratch);
        scratch
    }
}

fn multiply_floats<I: Isa, F: Float>(
    isa: I,
    Task { panel, input, shape: [_, width], tokens, sums, spare, .. }: Task,
) {
    let (rows, left) = (tokens.len(), &cast_slice(input)[tokens.start * width..]);
    let panels = &[panel.part(isa, 0..panel.len(), spare)];
    let matmul =
        FloatMatmul { rows, left, left_stride: width, panels, sums, sums_stride: PANEL, fresh: true };
    floats::multiply::<I, F>(isa, matmul);
}

/// Linear nodes that share their input and their type of weight. The last node may be a GLU of the others' results,
/// which are then not stored.
#[derive(Clone, Copy)]
pub struct Matmuls<'a> {
    pub nodes: &'a [Node],
    /// Holds the prepared input.
    pub scratch: Area,
}

impl<'a> Matmuls<'a> {
    fn is_gated(self) -> bool {
        matches!(self.nodes[self.nodes.len() - 1].op, Op::Glu(_))
    }

    /// Those of each result that is stored.
    fn each_result(self) -> impl Iterator<Item = Self> {
        let len = if self.is_gated() { self.nodes.len() } else { 1 };
        self.nodes.chunks(len).map(move |nodes| Self { nodes, ..self })
    }

    fn routines<I: Isa>(self, graph: &Graph) -> Routines<I> {
        Routines::of(graph[self.nodes[0].inputs[1].value].dtype)
    }

    fn input(self) -> &'a View {
        &self.nodes[0].inputs[0]
    }
}

/// What [`compute`] reads of the weights, in the order of its tasks.
pub fn forecast<'a>(
    graph: &Graph,
    weights: &Weights,
    mut steps: impl Iterator<Item = Matmuls<'a>> + Clone,
) -> Forecast {
    let mut ranges = (steps.clone().flat_map(|step| step.nodes))
        .filter(|node| node.op == Op::Linear)
        .map(|node| weights.panels(graph, node.inputs[1].value).addresses());
    let first = ranges.next().unwrap_or_default();
    if !steps.next().is_some_and(Matmuls::is_gated) {
        // Weights that are declared together lie together.
        let join = |all: Range<usize>, next: Range<usize>| {
            if next.start == all.end { all.start..next.end } else { all }
        };
        return Forecast([ranges.fold(first, join), 0..0]);
    }
    // A GLU reads gate and up side by side. They are two weights, or the halves of one.
    let middle = first.start + first.len() / 2;
    Forecast(match ranges.next().filter(|up| up.len() == first.len()) {
        Some(up) => [first, up],
        None => [first.start..middle, middle..first.end],
    })
}

/// Computes steps that do not depend on one another. They share a job, so that the threads meet only once.
pub fn compute<'a, I: Isa>(run: &mut Run<I>, steps: impl Iterator<Item = Matmuls<'a>> + Clone) {
    for step in steps.clone() {
        let (x, (quantised, memory)) = (step.input(), run.memory.write(step.scratch));
        let rows = memory.dense(x, run.counts);
        step.routines(run.graph).prepare(run.isa, run.pool, rows, x.shape[1].max(), quantised);
    }
    let mut results = steps.flat_map(Matmuls::each_result).peekable();
    while results.peek().is_some() {
        run_job(run, array::from_fn(|_| results.next()));
    }
}

/// Each of these has one result.
fn run_job<I: Isa>(run: &mut Run<I>, job: [Option<Matmuls>; WRITTEN]) {
    let (isa, graph, counts, watch) = (run.isa, run.graph, run.counts, run.watch);
    let threads = run.pool.threads();
    let area = |Matmuls { nodes, .. }| Area::Value(nodes[nodes.len() - 1].output());
    let (results, memory) = run.memory.write_all(job.map(|matmuls| matmuls.map_or(Area::Nothing, area)));
    let parts = job.map(|matmuls| {
        let matmuls = matmuls?;
        let Matmuls { nodes, scratch } = matmuls;
        let (routines, x) = (matmuls.routines(graph), matmuls.input());
        let input = if routines.quantiser.is_some() {
            memory.bytes(scratch)
        } else {
            cast_slice(memory.dense(x, counts))
        };
        let matmul = Matmul::new(isa, routines, graph, memory.weights, watch, nodes);
        Some((matmul, input, [0, 1].map(|axis| x.shape[axis].at(counts))))
    });
    let mut each_part = parts.iter();
    let matrices = results.map(|results| match each_part.next() {
        Some(Some((matmul, _, [tokens, _]))) if matmul.row_len > 0 => {
            let tile = [matmul.routines.tokens_per_task, matmul.task_width(*tokens, threads)];
            (
                &mut cast_slice_mut(results)[..tokens * matmul.row_len],
                Tiling { row_len: matmul.row_len, tile },
            )
        }
        _ => (&mut [][..], Tiling { row_len: 1, tile: [1; 2] }),
    });
    run.pool.for_each_tile_in(matrices, |index, mut tile, workspace| {
        let &(ref matmul, input, shape) = parts[index].as_ref().expect("only results have tiles");
        let tokens = tile.rows();
        let left = Left { input, shape, tokens: tokens.clone(), row_of: &|index| tokens.start + index };
        let buffers = workspace.buffers(matmul.buffer_lens(tokens.len()));
        matmul.multiply(&left, 0, tile.columns(), buffers, |index, at, line| {
            let row = &mut tile.row(tokens.start + index)[at..];
            if index + ROWS_AHEAD < tokens.len() {
                // The hardware does not foresee rows that lie so far apart.
                [0, LANES].into_iter().for_each(|at| request_soon(row, ROWS_AHEAD * matmul.row_len + at));
            }
            store_line(line, row);
        });
    });
}
