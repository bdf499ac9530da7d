//! Rows `[token, term, column]`, each times a number, summed over the terms: how experts' results are joined.
//!
//! It rounds as the product and the sum would, one after the other, but stores no product.

use bytemuck::cast_slice_mut;
use kvern_graph::Node;

use super::elementwise::update;
use super::{GRAIN, Run};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::{Isa, vectorised};

pub fn compute<I: Isa>(run: &mut Run<I>, product: &Node, sum: &Node) {
    let (isa, [rows, weights]) = (run.isa, [0, 1].map(|operand| &product.inputs[operand]));
    let [tokens, terms, width] = [0, 1, 2].map(|axis| rows.shape[axis].at(run.counts));
    let [products, sums] = [product, sum].map(|node| run.watch.on(node));
    let (results, memory) = run.memory.write(Area::Value(sum.output()));
    let (rows, factors) = (memory.dense(rows, run.counts), &memory.floats(weights.value)[weights.offset..]);
    let tiling = Tiling { row_len: width, tile: [GRAIN.div_ceil(terms * width), width] };
    run.pool.for_each_tile(&mut cast_slice_mut(results)[..tokens * width], tiling, |mut tile, workspace| {
        let [checked] = workspace.buffers([width]);
        for token in tile.rows() {
            let total: &mut [f32] = tile.row(token);
            total.fill(0.0);
            for term in 0..terms {
                let start = (token * terms + term) * width;
                let (row, factor) =
                    (&rows[start..], factors[token * weights.strides[0] + term * weights.strides[1]]);
                vectorised!(isa, update!(|total, row| total + row * factor));
                if products.is_on() {
                    checked.iter_mut().zip(row).for_each(|(product, x)| *product = x * factor);
                    products.scan(start, checked);
                }
            }
        }
        sums.scan_tile(&mut tile);
    });
}
