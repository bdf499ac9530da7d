//! Products with packed weights. A task is one band of a weight times a block of tokens.

mod band;
pub mod experts;
mod lone;
mod outliers;
mod quantised;
mod rounding;
mod scheme;
mod source;
mod tile;

use std::array;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::{Graph, Node, Op};
use kvern_quant::DType;

use super::Run;
use super::floats::{self, FloatProduct};
use crate::formats::{BAND, Float, with_format};
use crate::memory::{Area, WRITTEN, Weights};
use crate::pool::{Forecast, Pool, Tiling};
use crate::simd::Isa;
use band::{Left, Product};
use rounding::Rounding;

/// The product routines of one type of weight.
pub struct Routines<I> {
    /// How the input is prepared, unless it is used as it is.
    rounding: Option<Rounding<I>>,
    /// The most tokens in a task: few enough that they stay in cache from one band to the next.
    tokens_per_task: usize,
    /// The `f32`s of working memory that a task needs.
    panel_len: usize,
    multiply: fn(I, Task),
}

struct Task<'a> {
    band: &'a [u8],
    /// The prepared input, for all tokens.
    input: &'a [u8],
    /// The tokens and columns of the input.
    shape: [usize; 2],
    tokens: Range<usize>,
    /// Gets a band's width of results for each token.
    sums: &'a mut [f32],
    panel: &'a mut [f32],
}

impl<I: Isa> Routines<I> {
    pub fn of(dtype: DType) -> Self {
        with_format!(dtype, |F|
            float => Self { rounding: None, tokens_per_task: 96, panel_len: 0, multiply: multiply_floats::<I, F> },
            quantised => Self {
                rounding: Some(Rounding::new::<F>()),
                tokens_per_task: 256,
                panel_len: quantised::panel_len::<I, F>(),
                multiply: quantised::multiply::<I, F>,
            }
        )
    }

    /// The working memory that [`prepare`](Self::prepare) needs.
    pub fn scratch_bytes(&self, tokens: usize, width: usize) -> usize {
        self.rounding.as_ref().map_or(0, |rounding| rounding.bytes(tokens, width))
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
        let Some(rounding) = &self.rounding else { return cast_slice(rows) };
        rounding.round(isa, pool, rows, width, scratch);
        scratch
    }
}

fn multiply_floats<I: Isa, F: Float>(
    isa: I,
    Task { band, input, shape: [_, width], tokens, sums, .. }: Task,
) {
    let (rows, left) = (tokens.len(), &cast_slice(input)[tokens.start * width..]);
    let product = FloatProduct { rows, left, left_stride: width, band, sums, sums_stride: BAND, fresh: true };
    floats::multiply::<I, F>(isa, product);
}

/// What [`compute`] reads of the weights, in the order of its tasks.
pub fn forecast(graph: &Graph, weights: &Weights, nodes: &[Node]) -> Forecast {
    let mut ranges = nodes
        .iter()
        .filter(|node| node.op == Op::Linear)
        .map(|node| weights.bands(graph, node.inputs[1].value).addresses());
    let first = ranges.next().unwrap_or_default();
    Forecast(match (nodes[nodes.len() - 1].op, first.start + first.len() / 2) {
        (Op::Glu(_), middle) => {
            ranges.next().map_or([first.start..middle, middle..first.end], |up| [first, up])
        }
        // Weights that are declared together lie together.
        _ => [
            ranges.fold(first, |all, next| if next.start == all.end { all.start..next.end } else { all }),
            0..0,
        ],
    })
}

/// Computes linear nodes that share their input and their type of weight. The last node may be a GLU of the
/// others' results, which are then not stored.
pub fn compute<I: Isa>(run: &mut Run<I>, nodes: &[Node], scratch: Area) {
    let (isa, graph, counts, watch) = (run.isa, run.graph, run.counts, run.watch);
    let (x, routines) = (&nodes[0].inputs[0], &Routines::of(graph[nodes[0].inputs[1].value].dtype));
    let shape = [0, 1].map(|axis| x.shape[axis].at(counts));
    let (rounded, memory) = run.memory.write(scratch);
    routines.prepare(isa, run.pool, memory.dense(x, counts), shape[1], rounded);
    // Separate results are one job, so that the threads meet only once.
    let per_result = if matches!(nodes[nodes.len() - 1].op, Op::Glu(_)) { nodes.len() } else { 1 };
    for job in nodes.chunks(per_result * WRITTEN) {
        let fused: [_; WRITTEN] = array::from_fn(|index| job.chunks(per_result).nth(index));
        let areas = fused
            .map(|nodes| nodes.map_or(Area::Nothing, |nodes| Area::Value(nodes[nodes.len() - 1].output())));
        let (results, memory) = run.memory.write_all(areas);
        let input = if routines.rounding.is_some() {
            memory.bytes(scratch)
        } else {
            cast_slice(memory.dense(x, counts))
        };
        let products =
            fused.map(|nodes| Some(Product::new(isa, routines, graph, memory.weights, watch, nodes?)));
        let mut row_lens =
            products.iter().map(|product| product.as_ref().map_or(0, |product| product.row_len));
        let matrices = results.map(|results| {
            let row_len = row_lens.next().unwrap_or(0);
            let tiling = Tiling { row_len: row_len.max(1), tile: [routines.tokens_per_task, BAND] };
            (
                if row_len > 0 { &mut cast_slice_mut(results)[..shape[0] * row_len] } else { &mut [][..] },
                tiling,
            )
        });
        run.pool.for_each_tile_in(matrices, |index, mut tile, workspace| {
            let product = products[index].as_ref().expect("only results have tiles");
            let (tokens, len) = (tile.rows(), tile.rows().len() * BAND);
            let [panel, sums, up_sums] = workspace.buffers([product.panel_len(), len, len]);
            let left = Left { input, shape, tokens: tokens.clone(), row_of: &|index| tokens.start + index };
            product.multiply(&left, 0, tile.columns().start, [panel, sums, up_sums]);
            tokens.zip(sums.as_chunks().0).for_each(|(token, sums)| band::store(sums, tile.row(token)));
        });
    }
}
