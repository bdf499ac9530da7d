//! The causal convolution. Earlier rows are kept in a ring, so a step moves none of them.

use kvern_graph::{Node, Slot};

use super::{Task, for_each_part};
use crate::kernels::Run;
use crate::kernels::elementwise::update;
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
        for (tap, weights) in by_tap.chunks_exact_mut(len).enumerate() {
            let given = weight[first * taps + tap..].iter().step_by(taps);
            weights.iter_mut().zip(given).for_each(|(weight, given)| *weight = *given);
        }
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
            ring[place(taps - 1)].copy_from_slice(present);
            present.chunks(LANES).for_each(|line| request(line, channels * size_of::<f32>()));

            let sums = results.row(token);
            sums.fill(0.0);
            for (tap, weights) in by_tap.chunks_exact(len).enumerate() {
                let row = &ring[place(tap)];
                vectorised!(isa, update!(|sums, row, weights| math::mul_add::<I>(row, weights, sums)));
            }
            for (row, tap) in rows_of(target).zip(1..) {
                slots.row(row).copy_from_slice(&ring[place(tap)]);
                saved.scan(slots.start(row), &ring[place(tap)]);
            }
        }
    });
}
