//! Adds rows to those of a matrix. A task owns some of the matrix and looks through all the indices, so
//! rows that meet are added in their own order.

use bytemuck::cast_slice_mut;
use kvern_graph::{Binary, Node};

use super::strided::{Grid, Operand};
use super::{GRAIN, Run, elementwise};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::Isa;

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, graph, counts, probe) = (run.isa, run.graph, run.counts, run.watch.on(node));
    let (base, picks) = (&node.inputs[0], Grid::new(&node.inputs[1].shape, counts));
    let in_place = run.memory.is_in_place(node.output(), base.value);
    let (results, memory) = run.memory.write(Area::Value(node.output()));
    let [indices, added] = [1, 2].map(|operand| Operand::new(graph, memory, &node.inputs[operand], counts));
    let (rows, row_len) = (base.shape[0].at(counts), base.shape[1].max());
    let height = rows.div_ceil(2 * run.pool.threads()).max(GRAIN.div_ceil(row_len));
    let results: &mut [f32] = &mut cast_slice_mut(results)[..rows * row_len];
    run.pool.for_each_tile(results, Tiling { row_len, tile: [height, row_len] }, |mut tile, workspace| {
        let [buffer] = workspace.buffers([row_len]);
        for row in tile.rows().filter(|_| !in_place) {
            tile.row(row).copy_from_slice(&memory.dense(base, counts)[row * row_len..][..row_len]);
        }
        for (_, at) in picks.rows_in(0..picks.rows()) {
            let row = indices.index(&at);
            if tile.rows().contains(&row) {
                elementwise::binary(isa, Binary::Add, tile.row(row), added.borrow(&at, buffer));
            }
        }
        probe.scan_tile(&mut tile);
    });
}
