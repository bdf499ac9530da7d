//! Ops that carry state from row to row. A task takes some channels, or one head, through every row, so
//! how a sequence is cut into runs changes no bit.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::{Node, Slot};

use super::Run;
use super::elementwise::update;
use crate::memory::{Area, Reader};
use crate::pool::Tiling;
use crate::simd::{Isa, math, vectorised};

/// The channels in a task of the convolution.
const CHANNELS: usize = 512;

pub fn causal_conv<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, counts) = (run.isa, run.counts);
    let [channels, taps] = [0, 1].map(|axis| node.inputs[3].shape[axis].max());
    let cut = Tiling { row_len: channels, tile: [taps - 1, CHANNELS] };
    recur(run, node, cut, CHANNELS, |memory, token, columns, history, result| {
        let present = &memory.dense(&node.inputs[2], counts)[token * channels..][columns.clone()];
        let weight = &memory.dense(&node.inputs[3], counts)[columns.start * taps..columns.end * taps];
        vectorised!(isa, {
            result.fill(0.0);
            for (tap, row) in history.chunks(present.len()).chain([present]).enumerate() {
                for ((sum, &x), weights) in result.iter_mut().zip(row).zip(weight.chunks_exact(taps)) {
                    *sum = math::mul_add::<I>(x, weights[tap], *sum);
                }
            }
        });
        history.copy_within(present.len().., 0);
        history.rchunks_mut(present.len()).take(1).for_each(|newest| newest.copy_from_slice(present));
    });
}

pub fn delta_rule<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, counts, key_heads) = (run.isa, run.counts, node.inputs[3].shape[1].max());
    let [heads, key_dim, value_dim] = [1, 2, 3].map(|axis| node.inputs[0].shape[axis].max());
    let cut = Tiling { row_len: heads * key_dim * value_dim, tile: [1, key_dim * value_dim] };
    recur(run, node, cut, value_dim, |memory, token, columns, matrix, result| {
        let (head, operand) =
            (token * heads + columns.start / value_dim, |at| memory.dense(&node.inputs[at], counts));
        let [query, key] = [2, 3].map(|at| &operand(at)[head / (heads / key_heads) * key_dim..][..key_dim]);
        let (value, decay, strength) =
            (&operand(4)[head * value_dim..], operand(5)[head].exp(), operand(6)[head]);
        vectorised!(isa, {
            // `result` holds in turn what the key recalls, the correction to that, and what the query recalls.
            recall::<I>(matrix, key, result);
            update!(|result, value| (value - result * decay) * strength);
            for (row, &key) in matrix.chunks_exact_mut(value_dim).zip(key) {
                update!(|row, result| math::mul_add::<I>(key, result, row * decay));
            }
            recall::<I>(matrix, query, result);
        });
    });
}

#[inline(always)]
fn recall<I: Isa>(matrix: &[f32], cue: &[f32], sums: &mut [f32]) {
    sums.fill(0.0);
    for (row, &cue) in matrix.chunks_exact(sums.len()).zip(cue) {
        update!(|sums, row| math::mul_add::<I>(cue, row, sums));
    }
}

/// Loads and saves a task's part of the state around `step`, which gets a token, the task's columns of the
/// result, its state and its part of that token's row. `cut` gives a task's part of one slot.
fn recur<I>(
    run: &mut Run<I>,
    node: &Node,
    cut: Tiling,
    width: usize,
    step: impl Fn(Reader, usize, Range<usize>, &mut [f32], &mut [f32]) + Sync,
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
    let moves: &[[i32; 2]] = &memory.indices(node.inputs[1].value).as_chunks().0[..tokens];
    let (slot_rows, state_tiling) = (cut.tile[0], Tiling { tile: [states.len(), cut.tile[1]], ..cut });
    let result_tiling = Tiling { row_len: results.len() / tokens, tile: [tokens, width] };
    run.pool.for_each_tile_of(
        [(states, state_tiling), (results, result_tiling)],
        |[mut slots, mut tile], workspace| {
            let row_len = slots.columns().len();
            let [state] = workspace.buffers([slot_rows * row_len]);
            let rows_of = |slot: i32| {
                usize::try_from(slot).map_or(0..0, |slot| slot * slot_rows..(slot + 1) * slot_rows)
            };
            for (token, &[source, target]) in moves.iter().enumerate() {
                if source == Slot::EMPTY {
                    state.fill(0.0);
                }
                rows_of(source)
                    .zip(state.chunks_mut(row_len))
                    .for_each(|(row, part)| part.copy_from_slice(slots.row(row)));
                step(memory, token, tile.columns(), state, tile.row(token));
                for (row, part) in rows_of(target).zip(state.chunks(row_len)) {
                    slots.row(row).copy_from_slice(part);
                    saved.scan(slots.start(row), part);
                }
            }
            computed.scan_tile(&mut tile);
        },
    );
}
