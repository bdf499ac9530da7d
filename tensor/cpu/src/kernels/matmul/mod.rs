//! Matmuls of `F32` matrices with any strides. A task is a large tile of the result, for which it copies
//! blocks of both operands into the order that the float kernel reads.

pub(super) mod blocks;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_graph::Node;

use super::Run;
use super::floats::{self, FloatMatmul, HEIGHT};
use super::strided::{Grid, LAST, Operand};
use crate::formats::{F32, PANEL};
use crate::memory::Area;
use crate::pool::{Tiling, Workspace};
use crate::simd::Isa;
use blocks::Matrix;

/// The most rows and columns in a task: its sums and a block of the right operand share the second-level cache.
const TASK: [usize; 2] = [86 * HEIGHT, 8 * PANEL];
/// The terms that are added to each sum at a time.
const DEPTH: usize = 256;
/// The rows of the left operand that are copied at a time.
const ROWS: usize = 2 * HEIGHT;
/// Fewer multiplications than this cost less than handing them to another thread.
const GRAIN: usize = 1 << 17;

const ROW_AXIS: usize = LAST - 1;

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node) {
    let (isa, graph, counts, probe) = (run.isa, run.graph, run.counts, run.watch.on(node));
    let grid = Grid::new(&graph[node.output()].shape, counts);
    if grid.is_empty() {
        return;
    }
    let (results, memory) = run.memory.write(Area::Value(node.output()));
    let [left, right] = [0, 1].map(|operand| Operand::new(graph, memory, &node.inputs[operand], counts));
    let (rows, columns, depth) = (grid.rows(), grid.lens[LAST], left.lens[LAST]);
    let tasks = ((rows * columns).saturating_mul(depth) / GRAIN).clamp(1, run.pool.threads());
    let tiling = Tiling { row_len: grid.room[LAST], tile: tile_size([rows, columns], tasks) };
    let results: &mut [f32] = &mut cast_slice_mut(results)[..rows * tiling.row_len];
    run.pool.for_each_tile(results, tiling, |mut tile, workspace| {
        let (mut row, first_column) = (tile.rows().start, tile.columns().start);
        let width = tile.columns().end.min(columns).saturating_sub(first_column);
        // A tile may span several matrices of a batch, and the gaps between them.
        while row < tile.rows().end && width > 0 {
            let at = grid.row_index(row);
            let span = (grid.room[ROW_AXIS] - at[ROW_AXIS]).min(tile.rows().end - row);
            if grid.contains(&at) {
                let mut corner = at;
                (corner[ROW_AXIS], corner[LAST]) = (0, first_column);
                let operands = [(&left, &at), (&right, &corner)].map(|(operand, at)| Matrix {
                    elements: operand.from(at),
                    strides: [operand.strides[ROW_AXIS], operand.strides[LAST]],
                });
                let height = span.min(grid.lens[ROW_AXIS] - at[ROW_AXIS]);
                multiply(isa, operands, [height, depth, width], workspace, |index, sums| {
                    tile.row(row + index)[..width].copy_from_slice(sums);
                    probe.scan(tile.start(row + index), sums);
                });
            }
            row += span;
        }
    });
}

/// Cuts a result into at least `tasks` equal tiles, as near to square as may be, since the copies of its
/// operands cost a tile its perimeter.
fn tile_size([rows, columns]: [usize; 2], tasks: usize) -> [usize; 2] {
    let shapes = (1..=tasks).filter(|&across| tasks.is_multiple_of(across)).map(|across| {
        let [down, across] = [(rows, tasks / across, TASK[0]), (columns, across, TASK[1])]
            .map(|(len, parts, most)| len.div_ceil(most).next_multiple_of(parts));
        let tile =
            [rows.div_ceil(down).next_multiple_of(HEIGHT), columns.div_ceil(across).next_multiple_of(PANEL)];
        let turns = (rows.div_ceil(tile[0]) * columns.div_ceil(tile[1])).div_ceil(tasks);
        (turns * (tile[0] * tile[1] + 8 * (tile[0] + tile[1])), tile)
    });
    shapes.min().expect("1 divides every number").1
}

/// Gives `finish` each row of a matmul, with its index.
fn multiply<I: Isa>(
    isa: I,
    [left, right]: [Matrix; 2],
    [height, depth, width]: [usize; 3],
    workspace: &mut Workspace,
    mut finish: impl FnMut(usize, &[f32]),
) {
    let (stride, steps) = (width.next_multiple_of(PANEL), depth.div_ceil(DEPTH).max(1));
    let step = depth.div_ceil(steps);
    let kept_rows = if steps > 1 { height } else { ROWS };
    let [sums, panels, block] = workspace.buffers([kept_rows * stride, step * stride, ROWS * step]);
    for index in 0..steps {
        let (first, terms) = (index * step, step.min(depth - index * step));
        blocks::copy_panels(isa, right.from([first, 0]), [terms, width], panels);
        for first_row in (0..height).step_by(ROWS) {
            let (rows, sums) = (ROWS.min(height - first_row), &mut sums[first_row % kept_rows * stride..]);
            blocks::copy(isa, left.from([first_row, first]), [rows, terms], block, terms);
            for column in (0..stride).step_by(PANEL) {
                let matmul = FloatMatmul {
                    rows,
                    left: block,
                    left_stride: terms,
                    panels: &[cast_slice(&panels[column * terms..][..PANEL * terms])],
                    sums: &mut sums[column..],
                    sums_stride: stride,
                    fresh: index == 0,
                };
                // Each panel asks for a share of the next block, so that the requests never queue.
                let share = ROWS.div_ceil(stride / PANEL);
                if column / PANEL * share < ROWS && left.strides[1] == 1 {
                    left.request([first_row + ROWS + column / PANEL * share, first], [share, terms]);
                }
                floats::multiply::<I, F32>(isa, matmul);
            }
            if index + 1 == steps {
                (0..rows).for_each(|row| finish(first_row + row, &sums[row * stride..][..width]));
            }
        }
    }
}
