//! Rounds numbers to a type other than `F32`, a row at a time.

use kvern_graph::{Graph, Node};
use kvern_quant::DType;

use super::strided::{Grid, LAST, Operand};
use super::{GRAIN, Run};
use crate::memory::Area;
use crate::pool::Tiling;

/// Whether a copy changes the elements, rather than widening or moving them.
pub fn is_needed(graph: &Graph, copy: &Node) -> bool {
    !matches!(
        [copy.inputs[0].value, copy.output()].map(|id| graph[id].dtype),
        [_, DType::F32] | [DType::I32, DType::I32]
    )
}

pub fn compute<I>(run: &mut Run<I>, node: &Node) {
    let (output, probe) = (&run.graph[node.output()], run.watch.on(node));
    let (dtype, grid) = (output.dtype, Grid::new(&output.shape, run.counts));
    if grid.is_empty() {
        return;
    }
    let (results, memory) = run.memory.write(Area::Value(node.output()));
    let source = Operand::new(run.graph, memory, &node.inputs[0], run.counts);
    let (width, bytes) = (grid.lens[LAST], |len: usize| len / dtype.block_len() * dtype.block_bytes());
    let tiling =
        Tiling { row_len: bytes(grid.room[LAST]), tile: [GRAIN.div_ceil(width), bytes(grid.room[LAST])] };
    run.pool.for_each_tile(&mut results[..grid.rows() * tiling.row_len], tiling, |mut tile, workspace| {
        let [widened] = workspace.buffers([width]);
        for (row, at) in grid.rows_in(tile.rows()) {
            let encoded = &mut tile.row(row)[..bytes(width)];
            source.copy(&at, widened);
            dtype.encode(widened, encoded);
            // An integer would hide a NaN, and any other type may overflow.
            if probe.is_on() && dtype != DType::I32 {
                dtype.decode(encoded, widened);
            }
            probe.scan(row * grid.room[LAST], widened);
        }
    });
}
