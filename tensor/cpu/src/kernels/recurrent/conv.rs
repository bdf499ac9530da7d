//! The causal convolution. Earlier rows are kept in a ring, so a step moves none of them.

use kvern_graph::{Node, Slot};

use super::{Task, for_each_part};
use crate::kernels::Run;
use crate::kernels::elementwise::update;
use crate::kernels::matmul::blocks::{self, Matrix};
use crate::simd::{Isa, LANES, math, request, vectorised};

/// The channels in a task.
const CHANNELS: usize = 512;

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, counts) = (run.isa, run.counts);
    let [channels, taps] = [0, 1].map(|axis| node.inputs[3].shape[axis].max());
    for_each_part(run, node, [channels, CHANNELS], CHANNELS, |task, workspace| {
        let Task { memory, moves, slots, results, saved } = task;
        let [x, weight] = [2, 3].map(|operand| memory.dense(&node.inputs[operand], counts));
        let (first, len) = (results.columns().start, results.columns().len());
        let [by_tap, ring] = workspace.buffers([taps * len; 2]);
        let by_channel = Matrix { elements: &weight[first * taps..], strides: [1, taps] };
        blocks::copy(isa, by_channel, [taps, len], by_tap, len);
        let rows_of =
            |slot: i32| usize::try_from(slot).map_or(0..0, |slot| slot * (taps - 1)..(slot + 1) * (taps - 1));
        for (token, &[source, target]) in moves.iter().enumerate() {
            // Where the row that meets a tap lies.
            let place = |tap: usize| (token + tap) % taps * len..((token + tap) % taps + 1) * len;
            if source == Slot::EMPTY {
                ring.fill(0.0);
            }
            rows_of(source)
                .enumerate()
                .for_each(|(tap, row)| ring[place(tap)].copy_from_slice(slots.row(row)));
            let present = &x[token * channels + first..][..len];
            let sums = results.row(token);
            vectorised!(isa, {
                for at in (0..len).step_by(LANES) {
                    request(present, (2 * channels + at) * size_of::<f32>());
                    request(sums, (2 * channels + at) * size_of::<f32>());
                }
                ring[place(taps - 1)].copy_from_slice(present);
                sums.fill(0.0);
                for (tap, weights) in by_tap.chunks_exact(len).enumerate() {
                    let row = &ring[place(tap)];
                    update!(|sums, row, weights| math::mul_add::<I>(row, weights, sums));
                }
            });
            for (row, tap) in rows_of(target).zip(1..) {
                slots.row(row).copy_from_slice(&ring[place(tap)]);
                saved.scan(slots.start(row), &ring[place(tap)]);
            }
        }
    });
}
