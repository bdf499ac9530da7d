//! Products whose rows each pick their matrix. Rows are sorted by expert, so that each matrix is read once.

use bytemuck::cast_slice_mut;
use kvern_graph::{Graph, Node};

use super::{Matrix, Product, Routines};
use crate::kernels::strided::{Grid, LAST, Operand};
use crate::kernels::{GRAIN, Run};
use crate::memory::Area;
use crate::pool::Tiling;
use crate::simd::{Isa, VECTOR_BYTES};
use crate::watch::Probe;

/// The bytes of the sorted rows with their experts, of each row's place among those, of one expert's
/// inputs, of their rounded form, and of the sorted results.
pub fn scratch_parts<I: Isa>(graph: &Graph, node: &Node) -> [usize; 5] {
    let (rows, weights) = (node.inputs[2].shape.max_len(), &graph[node.inputs[1].value]);
    let [columns, width] = [1, 2].map(|axis| weights.shape[axis].max());
    let rounded = Routines::<I>::of(weights.dtype).scratch_bytes(rows, width);
    [rows * size_of::<[usize; 2]>(), rows * size_of::<usize>(), rows * width * 4, rounded, rows * columns * 4]
        .map(|bytes| bytes.next_multiple_of(VECTOR_BYTES))
}

pub fn compute<I: Isa>(run: &mut Run<I>, node: &Node, scratch: Area) {
    let (isa, graph, counts, probe) = (run.isa, run.graph, run.counts, run.watch.on(node));
    let (weights, grid) = (&graph[node.inputs[1].value], Grid::new(&node.inputs[0].shape, counts));
    let (rows, width, row_len) = (grid.rows(), grid.lens[LAST], weights.shape[1].max());
    let ([mut scratch, results], memory) = run.memory.write_all([scratch, Area::Value(node.output())]);
    let [order, places, inputs, rounded, sorted] = scratch_parts::<I>(graph, node)
        .map(|bytes| scratch.split_off_mut(..bytes).expect("the step asked for it"));
    let [x, experts] = [0, 2].map(|operand| Operand::new(graph, memory, &node.inputs[operand], counts));

    let order: &mut [[usize; 2]] = &mut cast_slice_mut(order)[..rows];
    order.iter_mut().enumerate().for_each(|(row, entry)| *entry = [experts.index(&grid.row_index(row)), row]);
    order.sort_unstable();
    let places: &mut [usize] = cast_slice_mut(places);
    order.iter().enumerate().for_each(|(place, &[_, row])| places[row] = place);

    let (routines, packed) = (Routines::of(weights.dtype), memory.weights.packed(node.inputs[1].value));
    let (sorted, matrix_bytes): (&mut [f32], _) =
        (cast_slice_mut(sorted), packed.len() / weights.shape[0].max());
    for group in order.chunk_by(|a, b| a[0] == b[0]) {
        let ([expert, first_row], inputs) = (group[0], &mut cast_slice_mut(inputs)[..group.len() * width]);
        run.pool.for_each_tile(inputs, whole_rows(width), |mut tile, _| {
            tile.rows().for_each(|index| x.copy(&grid.row_index(group[index][1]), tile.row(index)));
        });
        let input = routines.prepare(isa, run.pool, inputs, width, rounded);
        let product = Product { isa, routines: &routines, input, shape: [group.len(), width], row_len };
        let matrix = Matrix { bands: &packed[expert * matrix_bytes..][..matrix_bytes], probe: Probe::OFF };
        product.multiply(run.pool, matrix, None, &mut sorted[places[first_row] * row_len..]);
    }
    run.pool.for_each_tile(
        &mut cast_slice_mut(results)[..rows * row_len],
        whole_rows(row_len),
        |mut tile, _| {
            tile.rows()
                .for_each(|row| tile.row(row).copy_from_slice(&sorted[places[row] * row_len..][..row_len]));
            probe.scan_tile(&mut tile);
        },
    );
}

fn whole_rows(row_len: usize) -> Tiling {
    Tiling { row_len, tile: [GRAIN.div_ceil(row_len), row_len] }
}
