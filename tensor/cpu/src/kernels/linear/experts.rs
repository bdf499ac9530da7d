//! Matmuls whose rows each pick their matrix. Rows are grouped by expert, so that each matrix is read once.
//!
//! The input is quantised once, however many experts read it. A task collects its group's quantised rows, and
//! writes each result straight to its place.

use bytemuck::cast_slice_mut;
use kvern_graph::{Graph, Node, View};

use super::Routines;
use super::panel::{Left, Matmul};
use super::scheme::CHUNK;
use crate::kernels::{Run, store_line};
use crate::memory::Area;
use crate::pool::Groups;
use crate::simd::{Isa, VECTOR_BYTES};

/// The bytes that grouping takes, and those of the quantised input.
pub fn scratch_parts<I: Isa>(graph: &Graph, node: &Node) -> [usize; 2] {
    let (x, routines) = (&node.inputs[0], Routines::<I>::of(graph[node.inputs[1].value].dtype));
    let rows = node.inputs[2].shape.max_len();
    [
        Groups::memory_len(rows) * size_of::<usize>(),
        routines.scratch_bytes(rows / readers(x), x.shape[2].max()),
    ]
    .map(|bytes| bytes.next_multiple_of(VECTOR_BYTES))
}

/// How many consecutive rows of the result come from one row of the input.
fn readers(x: &View) -> usize {
    if x.strides[1] == 0 { x.shape[1].max() } else { 1 }
}

/// `nodes` are one matmul, or one or two with the same input and experts and then their GLU.
pub fn compute<I: Isa>(run: &mut Run<I>, nodes: &[Node], scratch: Area) {
    let (isa, graph, watch) = (run.isa, run.graph, run.watch);
    let [x, weights, experts] = &nodes[0].inputs[..] else {
        unreachable!("the builder gives three operands")
    };
    let (rows, picks, width) = (experts.shape.len_at(run.counts), x.shape[1].max(), x.shape[2].max());
    let (routines, readers) = (Routines::of(graph[weights.value].dtype), readers(x));
    let ([scratch, results], memory) =
        run.memory.write_all([scratch, Area::Value(nodes[nodes.len() - 1].output())]);
    let (order, quantised) = scratch.split_at_mut(scratch_parts::<I>(graph, &nodes[0])[0]);

    let indices = &memory.indices(experts.value)[experts.offset..];
    let expert =
        |row: usize| indices[row / picks * experts.strides[0] + row % picks * experts.strides[1]] as usize;
    let groups = Groups::new(rows, expert, routines.tokens_per_task, cast_slice_mut(order));
    let (tokens, floats) = (rows / readers, &memory.floats(x.value)[x.offset..]);
    let prepared = routines.prepare(isa, run.pool, &floats[..tokens * width], width, quantised);
    // That is `[chunk][token]`, where floats have but one chunk.
    let (chunks, row_bytes) = match &routines.quantiser {
        Some(quantiser) => (width.div_ceil(CHUNK), quantiser.bytes(1, width)),
        None => (1, width * size_of::<f32>()),
    };
    let (size, matmul) =
        (row_bytes / chunks, Matmul::new(isa, routines, graph, memory.weights, watch, nodes));

    let task_width = matmul.task_width(rows / picks, run.pool.threads().div_ceil(picks));
    run.pool.for_each_group(
        cast_slice_mut(results),
        [matmul.row_len, task_width],
        &groups,
        |mut tile, workspace| {
            let (height, [buffer_len, sums_len, _]) = (tile.height(), matmul.buffer_lens(tile.height()));
            let [input, buffer, sums, up_sums] =
                workspace.buffers([height * row_bytes / size_of::<f32>(), buffer_len, sums_len, sums_len]);
            let input: &mut [u8] = cast_slice_mut(input);
            for (index, part) in input.chunks_exact_mut(size).enumerate() {
                let (chunk, token) = (index / height, tile.row_of(index % height) / readers);
                part.copy_from_slice(&prepared[(chunk * tokens + token) * size..][..size]);
            }
            let members = tile.members();
            let left = Left {
                input,
                shape: [height, width],
                tokens: 0..height,
                row_of: &|member| members[member][1],
            };
            matmul.multiply(
                &left,
                tile.key(),
                tile.columns(),
                [buffer, sums, up_sums],
                |member, at, line| {
                    store_line(line, &mut tile.row(member)[at..]);
                },
            );
        },
    );
}
