//! Stores rows in paged state. A task is one head, so no two threads share a cache line.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{f16, slice::HalfFloatSliceExt};
use kvern_graph::Node;
use kvern_quant::DType;

use super::{GRAIN, Run, page_blocks};
use crate::formats::PANEL;
use crate::memory::{Role, States};
use crate::pool::Tiling;

pub fn compute<I>(run: &mut Run<I>, node: &Node, states: &States) {
    let pages = &mut *states.of(run.graph, node.output());
    let (role, dtype, heads, page_len, head_dim) =
        (pages.role, pages.dtype, pages.heads, pages.page_len, pages.head_dim);
    let memory = run.memory.read();
    let (rows, slots) = (memory.dense(&node.inputs[1], run.counts), memory.indices(node.inputs[2].value));
    let (head_bytes, heads_per_task) = (pages.head_bytes, if rows.len() < GRAIN { heads } else { 1 });
    let (row_len, probe) = (pages.pages * head_bytes, run.watch.on(node));
    let tiling = Tiling { row_len, tile: [heads_per_task, row_len] };
    run.pool.for_each_tile(&mut pages.memory, tiling, |mut tile, workspace| {
        let [encoded, widened] = workspace.buffers([head_dim; 2]);
        let encoded = &mut cast_slice_mut(encoded)[..head_dim / dtype.block_len() * dtype.block_bytes()];
        for (row, &slot) in rows.chunks_exact(heads * head_dim).zip(slots) {
            let (page, slot) = (slot as usize / page_len, slot as usize % page_len);
            for head in tile.rows() {
                let bytes = &mut tile.row(head)[page * head_bytes..][..head_bytes];
                let values = &row[head * head_dim..][..head_dim];
                match dtype {
                    DType::F32 => store(role, page_len, slot, values, bytes),
                    DType::F16 => {
                        let halves: &mut [f16] = cast_slice_mut(encoded);
                        halves.convert_from_f32_slice(values);
                        store(role, page_len, slot, halves, bytes);
                    }
                    DType::BF16 => {
                        dtype.encode(values, encoded);
                        store::<u16>(role, page_len, slot, cast_slice(encoded), bytes);
                    }
                    _ => {
                        dtype.encode(values, encoded);
                        page_blocks::store(role, dtype, page_len, slot, encoded, bytes);
                    }
                }
                let position = ((page * heads + head) * page_len + slot) * head_dim;
                if probe.is_on() && dtype != DType::F32 {
                    dtype.decode(encoded, widened);
                    probe.scan(position, widened);
                } else {
                    probe.scan(position, values);
                }
            }
        }
    });
}

fn store<T: Pod>(role: Role, page_len: usize, slot: usize, values: &[T], head: &mut [u8]) {
    let lines: &mut [[T; PANEL]] = cast_slice_mut(head);
    match role {
        Role::Keys => {
            let panel = &mut lines[slot / PANEL * values.len()..];
            panel.iter_mut().zip(values).for_each(|(line, &value)| line[slot % PANEL] = value);
        }
        Role::Values => {
            for (panel, values) in values.chunks(PANEL).enumerate() {
                lines[panel * page_len + slot][..values.len()].copy_from_slice(values);
            }
        }
    }
}
