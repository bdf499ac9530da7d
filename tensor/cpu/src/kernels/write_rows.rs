//! Stores rows in paged state. A task is one head, so no two threads share a cache line.

use bytemuck::{Pod, cast_slice_mut};
use half::{f16, slice::HalfFloatSliceExt};
use kvern_graph::Node;
use kvern_quant::DType;

use super::{GRAIN, Run};
use crate::formats::BAND;
use crate::memory::{Role, States};
use crate::pool::Tiling;

pub fn compute<I>(run: &mut Run<I>, node: &Node, states: &mut States) {
    let pages = states.0.get_mut(&run.graph.owner(node.output())).expect("every state has pages");
    let (role, dtype, heads, page_len, head_dim) =
        (pages.role, pages.dtype, pages.heads, pages.page_len, pages.head_dim);
    let memory = run.memory.read();
    let (rows, slots) = (memory.dense(&node.inputs[1], run.counts), memory.indices(node.inputs[2].value));
    let (head_bytes, heads_per_task) = (pages.head_bytes, if rows.len() < GRAIN { heads } else { 1 });
    let (row_len, probe) = (heads * head_bytes, run.watch.on(node));
    let tiling = Tiling { row_len, tile: [pages.memory.len() / row_len, heads_per_task * head_bytes] };
    run.pool.for_each_tile(&mut pages.memory, tiling, |mut tile, workspace| {
        let [halves, widened] = workspace.buffers([head_dim; 2]);
        let halves: &mut [f16] = &mut cast_slice_mut(halves)[..head_dim];
        let first = tile.columns().start / head_bytes;
        for (row, &slot) in rows.chunks_exact(heads * head_dim).zip(slots) {
            let (page, slot) = (slot as usize / page_len, slot as usize % page_len);
            for (head, bytes) in (first..).zip(tile.row(page).chunks_exact_mut(head_bytes)) {
                let mut values = &row[head * head_dim..][..head_dim];
                if dtype == DType::F16 {
                    halves.convert_from_f32_slice(values);
                    store(role, page_len, slot, halves, bytes);
                    if probe.is_on() {
                        halves.convert_to_f32_slice(widened);
                        values = widened;
                    }
                } else {
                    store(role, page_len, slot, values, bytes);
                }
                probe.scan(((page * heads + head) * page_len + slot) * head_dim, values);
            }
        }
    });
}

fn store<T: Pod>(role: Role, page_len: usize, slot: usize, values: &[T], head: &mut [u8]) {
    let lines: &mut [[T; BAND]] = cast_slice_mut(head);
    match role {
        Role::Keys => {
            let band = &mut lines[slot / BAND * values.len()..];
            band.iter_mut().zip(values).for_each(|(line, &value)| line[slot % BAND] = value);
        }
        Role::Values => {
            for (band, values) in values.chunks(BAND).enumerate() {
                lines[band * page_len + slot][..values.len()].copy_from_slice(values);
            }
        }
    }
}
