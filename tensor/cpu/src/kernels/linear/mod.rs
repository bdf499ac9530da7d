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
use kvern_graph::{Graph, Node, Op};
use kvern_quant::DType;

use super::Run;
use super::floats::{self, FloatMatmul};
use crate::formats::{Float, PANEL, with_format};
use crate::memory::{Area, WRITTEN, Weights};
use crate::pool::{Forecast, Pool, Tiling};
use crate::simd::Isa;
use activations::Quantiser;
use panel::{Left, Matmul};

/// The matmul routines of one type of weight.
pub struct Routines<I> {
    /// How the input is prepared, unless it is used as it is.
    quantiser: Option<Quantiser<I>>,
    /// The most tokens in a task: few enough that they stay in cache from one panel to the next.
    tokens_per_task: usize,
    /// The `f32`s of working memory that a task needs.
    buffer_len: usize,
    multiply: fn(I, Task),
}

struct Task<'a> {
    panel: &'a [u8],
    /// The prepared input, for all tokens.
    input: &'a [u8],
    /// The tokens and columns of the input.
    shape: [usize; 2],
    tokens: Range<usize>,
    /// Gets a panel's width of results for each token.
    sums: &'a mut [f32],
    buffer: &'a mut [f32],
}

impl<I: Isa> Routines<I> {
    pub fn of(dtype: DType) -> Self {
        with_format!(dtype, |F|
            float => Self { quantiser: None, tokens_per_task: 96, buffer_len: 0, multiply: multiply_floats::<I, F> },
            quantised => Self {
                quantiser: Some(Quantiser::new::<F>()),
                tokens_per_task: 256,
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
    Task { panel, input, shape: [_, width], tokens, sums, .. }: Task,
) {
    let (rows, left) = (tokens.len(), &cast_slice(input)[tokens.start * width..]);
    let matmul = FloatMatmul { rows, left, left_stride: width, panel, sums, sums_stride: PANEL, fresh: true };
    floats::multiply::<I, F>(isa, matmul);
}

/// What [`compute`] reads of the weights, in the order of its tasks.
pub fn forecast(graph: &Graph, weights: &Weights, nodes: &[Node]) -> Forecast {
    let mut ranges = nodes
        .iter()
        .filter(|node| node.op == Op::Linear)
        .map(|node| weights.panels(graph, node.inputs[1].value).addresses());
    let first = ranges.next().unwrap_or_default();
    if !matches!(nodes[nodes.len() - 1].op, Op::Glu(_)) {
        // Weights that are declared together lie together.
        let join = |all: Range<usize>, next: Range<usize>| {
            if next.start == all.end { all.start..next.end } else { all }
        };
        return Forecast([ranges.fold(first, join), 0..0]);
    }
    // A GLU reads gate and up side by side. They are two weights, or the halves of one.
    let middle = first.start + first.len() / 2;
    Forecast(match ranges.next() {
        Some(up) => [first, up],
        None => [first.start..middle, middle..first.end],
    })
}

/// Computes linear nodes that share their input and their type of weight. The last node may be a GLU of the
/// others' results, which are then not stored.
pub fn compute<I: Isa>(run: &mut Run<I>, nodes: &[Node], scratch: Area) {
    let (isa, graph, counts, watch) = (run.isa, run.graph, run.counts, run.watch);
    let (x, routines) = (&nodes[0].inputs[0], &Routines::of(graph[nodes[0].inputs[1].value].dtype));
    let shape = [0, 1].map(|axis| x.shape[axis].at(counts));
    let (quantised, memory) = run.memory.write(scratch);
    routines.prepare(isa, run.pool, memory.dense(x, counts), shape[1], quantised);
    // Separate results are one job, so that the threads meet only once.
    let per_result = if matches!(nodes[nodes.len() - 1].op, Op::Glu(_)) { nodes.len() } else { 1 };
    for job in nodes.chunks(per_result * WRITTEN) {
        let fused: [_; WRITTEN] = array::from_fn(|index| job.chunks(per_result).nth(index));
        let areas = fused
            .map(|nodes| nodes.map_or(Area::Nothing, |nodes| Area::Value(nodes[nodes.len() - 1].output())));
        let (results, memory) = run.memory.write_all(areas);
        let input = if routines.quantiser.is_some() {
            memory.bytes(scratch)
        } else {
            cast_slice(memory.dense(x, counts))
        };
        let matmuls =
            fused.map(|nodes| Some(Matmul::new(isa, routines, graph, memory.weights, watch, nodes?)));
        let mut each_matmul = matmuls.iter();
        let matrices = results.map(|results| {
            let tile = [routines.tokens_per_task, PANEL];
            match each_matmul.next() {
                Some(&Some(Matmul { row_len: row_len @ 1.., .. })) => {
                    (&mut cast_slice_mut(results)[..shape[0] * row_len], Tiling { row_len, tile })
                }
                _ => (&mut [][..], Tiling { row_len: 1, tile }),
            }
        });
        run.pool.for_each_tile_in(matrices, |index, mut tile, workspace| {
            let matmul = matmuls[index].as_ref().expect("only results have tiles");
            let (tokens, len) = (tile.rows(), tile.rows().len() * PANEL);
            let [buffer, sums, up_sums] = workspace.buffers([matmul.buffer_len(), len, len]);
            let left = Left { input, shape, tokens: tokens.clone(), row_of: &|index| tokens.start + index };
            matmul.multiply(&left, 0, tile.columns().start, [buffer, sums, up_sums]);
            tokens.zip(sums.as_chunks().0).for_each(|(token, sums)| panel::store(sums, tile.row(token)));
        });
    }
}
