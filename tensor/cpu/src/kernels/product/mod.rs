//! Products with packed weights. A task is one band of a weight times a block of tokens.

pub mod experts;
mod quantised;
mod rounding;
mod scheme;
mod source;
mod tile;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::{Activation, Node};
use kvern_quant::DType;

use super::floats::{self, FloatProduct};
use super::{Run, elementwise};
use crate::formats::{BAND, Float, with_format};
use crate::memory::Area;
use crate::pool::{Pool, Tiling};
use crate::simd::Isa;
use crate::watch::Probe;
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

/// Computes linear nodes that share their input and their type of weight. If there is an `activation`, they
/// are two, whose results are not stored, and the third node is their GLU.
pub fn compute<I: Isa>(run: &mut Run<I>, nodes: &[Node], activation: Option<Activation>, scratch: Area) {
    let (isa, graph, counts, watch) = (run.isa, run.graph, run.counts, run.watch);
    let (x, routines) = (&nodes[0].inputs[0], &Routines::of(graph[nodes[0].inputs[1].value].dtype));
    let shape = [0, 1].map(|axis| x.shape[axis].at(counts));
    let (rounded, memory) = run.memory.write(scratch);
    routines.prepare(isa, run.pool, memory.dense(x, counts), shape[1], rounded);
    for fused in nodes.chunks(if activation.is_some() { 3 } else { 1 }) {
        let last = &fused[fused.len() - 1];
        let (results, memory) = run.memory.write(Area::Value(last.output()));
        let input = if routines.rounding.is_some() {
            memory.bytes(scratch)
        } else {
            cast_slice(memory.dense(x, counts))
        };
        let matrix = |node: &Node| Matrix {
            bands: memory.weights.packed(node.inputs[1].value),
            probe: watch.on(node),
        };
        let gating =
            activation.map(|activation| Gating { activation, up: matrix(&fused[1]), probe: watch.on(last) });
        let product = Product { isa, routines, input, shape, row_len: graph[last.output()].shape[1].max() };
        product.multiply(run.pool, matrix(&fused[0]), gating, cast_slice_mut(results));
    }
}

/// A packed matrix, and what checks the products with it.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    bands: &'a [u8],
    probe: Probe<'a>,
}

/// What turns a product into a GLU.
#[derive(Clone, Copy)]
struct Gating<'a> {
    activation: Activation,
    up: Matrix<'a>,
    probe: Probe<'a>,
}

/// The left operand, ready for weights of one type.
struct Product<'a, I> {
    isa: I,
    routines: &'a Routines<I>,
    input: &'a [u8],
    shape: [usize; 2],
    /// The results for each token.
    row_len: usize,
}

impl<I: Isa> Product<'_, I> {
    fn multiply(&self, pool: &mut Pool, matrix: Matrix, gating: Option<Gating>, results: &mut [f32]) {
        let &Self { isa, routines, input, shape, row_len } = self;
        let band_bytes = matrix.bands.len() / row_len.div_ceil(BAND);
        let tiling = Tiling { row_len, tile: [routines.tokens_per_task, BAND] };
        pool.for_each_tile(&mut results[..shape[0] * row_len], tiling, |mut tile, workspace| {
            let (index, len) = (tile.columns().start / BAND, tile.rows().len() * BAND);
            let [panel, sums, up_sums] = workspace.buffers([routines.panel_len, len, len]);
            let check = |probe: Probe, sums: &[f32]| {
                if probe.is_on() {
                    let rows = tile.rows().zip(sums.chunks(BAND));
                    rows.for_each(|(token, sums)| {
                        probe.scan(tile.start(token), &sums[..tile.columns().len()])
                    });
                }
            };
            let mut multiply = |Matrix { bands, probe }: Matrix, sums: &mut [f32]| {
                let band = &bands[index * band_bytes..][..band_bytes];
                (routines.multiply)(isa, Task { band, input, shape, tokens: tile.rows(), sums, panel });
                check(probe, sums);
            };
            multiply(matrix, sums);
            if let Some(Gating { activation, up, probe }) = gating {
                multiply(up, up_sums);
                elementwise::glu(isa, activation, sums, up_sums);
                check(probe, sums);
            }
            for (token, sums) in tile.rows().zip(sums.as_chunks::<BAND>().0) {
                let row = tile.row(token);
                match row.first_chunk_mut() {
                    Some(whole_band) => *whole_band = *sums,
                    None => row.copy_from_slice(&sums[..row.len()]),
                }
            }
        });
    }
}
