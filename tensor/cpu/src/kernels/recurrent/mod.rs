//! Ops that carry state from row to row. A task takes some channels, or one head, through every row, so
//! how a sequence is cut into runs changes no bit.

pub mod conv;
pub mod delta;

use bytemuck::cast_slice_mut;
use kvern_graph::Node;

use super::Run;
use crate::memory::{Area, Reader};
use crate::pool::{Tile, Tiling, Workspace};
use crate::watch::Probe;

/// One part of the state and of the results.
struct Task<'a, 't> {
    memory: Reader<'a>,
    /// The slot that each token loads, and the one that it saves.
    moves: &'a [[i32; 2]],
    /// This part of every slot.
    slots: Tile<'t, f32>,
    /// This part of every token's result.
    results: Tile<'t, f32>,
    /// Checks what is saved.
    saved: Probe<'a>,
}

/// Runs `work` on each part. The state is cut as rows of `row_len`, into parts of `columns`, each of which goes
/// with `width` results of a token.
fn for_each_part<I>(
    run: &mut Run<I>,
    node: &Node,
    [row_len, columns]: [usize; 2],
    width: usize,
    work: impl Fn(&mut Task, &mut Workspace) + Sync,
) {
    let (tokens, shape) = (node.inputs[1].shape[0].at(run.counts), &run.graph[node.output()].shape);
    if tokens == 0 {
        return;
    }
    let [saved, computed] = [0, 1].map(|index| run.watch.on_output(node, node.outputs[index]));
    let ([states, results], memory) =
        run.memory.write_all([0, 1].map(|index| Area::Value(node.outputs[index])));
    let (states, results) =
        (cast_slice_mut(states), &mut cast_slice_mut(results)[..shape.len_at(run.counts)]);
    let moves = &memory.indices(node.inputs[1].value).as_chunks().0[..tokens];
    let state_tiling = Tiling { row_len, tile: [states.len(), columns] };
    let result_tiling = Tiling { row_len: results.len() / tokens, tile: [tokens, width] };
    run.pool.for_each_tile_of(
        [(states, state_tiling), (results, result_tiling)],
        |[slots, results], workspace| {
            let mut task = Task { memory, moves, slots, results, saved };
            work(&mut task, workspace);
            computed.scan_tile(&mut task.results);
        },
    );
}
