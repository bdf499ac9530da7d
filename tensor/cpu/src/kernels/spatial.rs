//! Windows that slide over planes. Each op turns one plane of its operands into one of its result.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use kvern_graph::{Node, Op, Pooling, Window};

use super::{GRAIN, Run};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::{Isa, math, vectorised};

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, window: Window) {
    let (isa, counts, shape, probe) =
        (run.isa, run.counts, &run.graph[node.output()].shape, run.watch.on(node));
    let planes = shape[0].at(counts) * shape[1].max();
    if planes == 0 {
        return;
    }
    let (results, memory) = run.memory.write(Area::Value(node.output()));
    let results: &mut [f32] = &mut cast_slice_mut(results)[..shape.len_at(counts)];
    let [x, last] = [0, node.inputs.len() - 1].map(|operand| memory.dense(&node.inputs[operand], counts));
    let (row_len, positions) = (results.len() / planes, window.positions[0] * window.positions[1]);
    let work = row_len.max(positions * window.size[0] * window.size[1]);
    let tiling = Tiling { row_len, tile: [GRAIN.div_ceil(work), row_len] };
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        let [peaks, winners] = workspace.buffers([positions; 2]);
        for plane in tile.rows() {
            let [x, last] = [x, last].map(|all| &all[plane * (all.len() / planes)..][..all.len() / planes]);
            vectorised!(
                isa,
                apply(node.op, &window, [x, last], tile.row(plane), peaks, cast_slice_mut(winners))
            );
        }
        probe.scan_tile(&mut tile);
    });
}

#[inline(always)]
fn apply(
    op: Op,
    window: &Window,
    [x, last]: [&[f32]; 2],
    result: &mut [f32],
    peaks: &mut [f32],
    winners: &mut [u32],
) {
    let positions = peaks.len();
    result.fill(if matches!(op, Op::Pool(Pooling::Max, _)) { f32::NEG_INFINITY } else { 0.0 });
    match op {
        Op::Im2col(_) => for_each_line(window, |line| {
            let patch = &mut result[line.tap * positions..];
            match line.stride {
                1 => {
                    patch[line.positions.clone()].copy_from_slice(&x[line.element..][..line.positions.len()])
                }
                _ => line.fold(patch, x, |_, covered| covered),
            }
        }),
        Op::Col2im(_) => for_each_line(window, |line| {
            let (covered, patch) =
                (&mut result[line.element..], &x[line.tap * positions..][line.positions.clone()]);
            match line.stride {
                1 => covered.iter_mut().zip(patch).for_each(|(sum, part)| *sum += part),
                stride => patch.iter().enumerate().for_each(|(index, part)| covered[index * stride] += part),
            }
        }),
        Op::Pool(Pooling::Max, _) => for_each_line(window, |line| line.fold(result, x, math::larger)),
        Op::Pool(Pooling::Average, _) => {
            for_each_line(window, |line| line.fold(result, x, |sum, covered| sum + covered));
            result.iter_mut().for_each(|sum| *sum /= (window.size[0] * window.size[1]) as f32);
        }
        _ => {
            const NOBODY: u32 = u32::MAX;
            winners.fill(NOBODY);
            for_each_line(window, |line| {
                let entries =
                    peaks[line.positions.clone()].iter_mut().zip(&mut winners[line.positions.clone()]);
                for (index, (peak, winner)) in entries.enumerate() {
                    let element = line.element + index * line.stride;
                    let wins =
                        (*winner == NOBODY) | (x[element] > *peak) | (x[element].is_nan() & !peak.is_nan());
                    let keep = u32::from(wins).wrapping_sub(1);
                    *winner = *winner & keep | element as u32 & !keep;
                    *peak = f32::from_bits(peak.to_bits() & keep | x[element].to_bits() & !keep);
                }
            });
            let won = winners.iter().zip(last).filter(|(winner, _)| **winner != NOBODY);
            won.for_each(|(&winner, part)| result[winner as usize] += part);
        }
    }
}

/// What one tap covers, padding aside, as the window moves along one row.
struct Line {
    tap: usize,
    positions: Range<usize>,
    /// The element at the first of those positions, and the distance to the next.
    element: usize,
    stride: usize,
}

impl Line {
    /// Folds the element that is covered at each position into `results`, which has an entry for each.
    #[inline(always)]
    fn fold(&self, results: &mut [f32], plane: &[f32], fold: impl Fn(f32, f32) -> f32) {
        let (results, covered) = (results[self.positions.clone()].iter_mut(), &plane[self.element..]);
        match self.stride {
            1 => results.zip(covered).for_each(|(result, &element)| *result = fold(*result, element)),
            stride => results
                .enumerate()
                .for_each(|(index, result)| *result = fold(*result, covered[index * stride])),
        }
    }
}

/// Visits the taps in row-major order.
#[inline(always)]
fn for_each_line(window: &Window, mut visit: impl FnMut(&Line)) {
    for tap in 0..window.size[0] * window.size[1] {
        let (tap_row, tap_column) = (tap / window.size[1], tap % window.size[1]);
        let columns = window.inside(1, tap_column);
        let first = window.covered(1, columns.start, tap_column).filter(|_| !columns.is_empty());
        for row in 0..window.positions[0] {
            if let (Some(y), Some(x)) = (window.covered(0, row, tap_row), first) {
                let start = row * window.positions[1];
                let positions = start + columns.start..start + columns.end;
                visit(&Line { tap, positions, element: y * window.plane[1] + x, stride: window.stride(1) });
            }
        }
    }
}
