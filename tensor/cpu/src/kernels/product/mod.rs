//! Products with packed weights. A task is one band of a weight times a block of tokens.

mod quantised;
mod rounding;
mod scheme;
mod source;
mod tile;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::{Activation, Node, ValueId, View};
use kvern_quant::DType;

use super::floats::{self, FloatProduct};
use super::{Run, elementwise};
use crate::formats::{BAND, Float, with_format};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::{Isa, vectorised};
use rounding::Rounding;

/// The product routines of one type of weight.
pub struct Routines<I> {
    /// How the input is prepared, unless it is used as it is.
    pub rounding: Option<Rounding<I>>,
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
}

fn multiply_floats<I: Isa, F: Float>(
    isa: I,
    Task { band, input, shape: [_, width], tokens, sums, .. }: Task,
) {
    let (rows, left) = (tokens.len(), &cast_slice(input)[tokens.start * width..]);
    let product = FloatProduct { rows, left, left_stride: width, band, sums, sums_stride: BAND, fresh: true };
    floats::multiply::<I, F>(isa, product);
}

/// Computes linear nodes that share their input and their type of weight.
pub fn separate<I: Isa>(run: &mut Run<I>, nodes: &[Node], scratch: Area) {
    let input = Input::prepare(run, &nodes[0], scratch);
    for node in nodes {
        input.multiply(run, node.inputs[1].value, None, node.output);
    }
}

/// Computes two such nodes and the GLU after them, without storing the products.
pub fn gated<I: Isa>(run: &mut Run<I>, nodes: &[Node], activation: Activation, scratch: Area) {
    let [gate, up, glu] = nodes else { unreachable!("the pattern has three nodes") };
    let input = Input::prepare(run, gate, scratch);
    input.multiply(run, gate.inputs[1].value, Some((activation, up.inputs[1].value)), glu.output);
}

/// The left operand, ready for weights of one type.
struct Input<'a, I> {
    view: &'a View,
    shape: [usize; 2],
    scratch: Area,
    routines: Routines<I>,
}

impl<'a, I: Isa> Input<'a, I> {
    fn prepare(run: &mut Run<I>, linear: &'a Node, scratch: Area) -> Self {
        let (view, routines) = (&linear.inputs[0], Routines::of(run.graph[linear.inputs[1].value].dtype));
        let shape = [0, 1].map(|axis| view.shape[axis].at(run.counts));
        if let Some(rounding) = &routines.rounding {
            let (rounded, memory) = run.memory.write(scratch);
            rounding.round(run.isa, run.pool, memory.dense(view, run.counts), shape[1], rounded);
        }
        Self { view, shape, scratch, routines }
    }

    fn multiply(
        &self,
        run: &mut Run<I>,
        weight: ValueId,
        up: Option<(Activation, ValueId)>,
        output: ValueId,
    ) {
        let (isa, shape, routines) = (run.isa, self.shape, &self.routines);
        let (results, memory) = run.memory.write(Area::Value(output));
        let input = match routines.rounding {
            Some(_) => memory.bytes(self.scratch),
            None => cast_slice(memory.dense(self.view, run.counts)),
        };
        let row_len = run.graph[output].shape[1].max();
        let band_bytes = memory.weights.packed(weight).len() / row_len.div_ceil(BAND);
        let results: &mut [f32] = &mut cast_slice_mut(results)[..shape[0] * row_len];
        let tiling = Tiling { row_len, tile: [routines.tokens_per_task, BAND] };
        run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
            let (index, len) = (tile.columns().start / BAND, tile.rows().len() * BAND);
            let [panel, sums, up_sums] = workspace.buffers([routines.panel_len, len, len]);
            let mut multiply = |weight: ValueId, sums: &mut [f32]| {
                let band = &memory.weights.packed(weight)[index * band_bytes..][..band_bytes];
                (routines.multiply)(isa, Task { band, input, shape, tokens: tile.rows(), sums, panel });
            };
            multiply(weight, sums);
            if let Some((activation, up)) = up {
                multiply(up, up_sums);
                vectorised!(isa, elementwise::glu::<I>(activation, sums, up_sums));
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
