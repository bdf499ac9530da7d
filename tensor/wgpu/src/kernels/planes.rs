//! How kernels read a weight in planes.

use kvern_graph::{Graph, Node, Op, Origin, ValueId, View};
use kvern_quant::DType;

use super::THREADS;
use crate::launch::{Launch, Resource};
use crate::layout::Layout;

/// Whether a node reads this operand in planes.
pub fn is_in_planes(graph: &Graph, node: &Node, view: &View) -> bool {
    let value = &graph[view.value];
    let is_whole_weight = value.origin == Origin::Weight && graph.is_whole(view);
    match node.op {
        Op::Linear | Op::ExpertLinear => *view == node.inputs[1],
        Op::Gather => is_whole_weight,
        Op::Copy => is_whole_weight && value.dtype != DType::F32 && graph[node.output()].dtype == DType::F32,
        _ => false,
    }
}

/// A gather from a weight, or a copy of one.
pub fn widen_rows(graph: &Graph, node: &Node) -> Launch {
    let (weight, shape) = (node.inputs[0].value, &graph[node.output()].shape);
    let launch = reading(graph, weight, Launch::new(THREADS, wgsl!("linear/rows"))).writes(node.output());
    let launch = match node.inputs.get(1) {
        Some(indices) => launch.reads(&["row_of"], [indices]),
        None => launch.code("fn row_of(row: u32) -> u32 { return row; }"),
    };
    launch.spread_over(&shape.with(shape.len() - 1, Layout::of(&graph[weight]).slices()))
}

/// Gives a launch the function `weight_slice`, with its types and sizes.
pub fn reading(graph: &Graph, weight: ValueId, launch: Launch) -> Launch {
    let layout = Layout::of(&graph[weight]);
    let levels = if layout.dtype.is_quantised() { wgsl!("linear/bytes") } else { wgsl!("linear/floats") };
    let launch = launch.code(levels).sizes([("WIDTH", layout.width), ("SLICES", layout.slices())]);
    launch.including(slices(graph, weight), "")
}

/// That function alone, for a second weight of the same width and kind of levels.
pub fn slices(graph: &Graph, weight: ValueId) -> Launch {
    let (layout, planes) = (Layout::of(&graph[weight]), Resource::Planes(weight));
    let declare =
        |launch: Launch, (name, start, len)| launch.constant(name, format!("Plane({start}, {len})"));
    (layout.format.planes().fold(Launch::new(THREADS, wgsl!("formats/planes")), declare))
        .code(&layout.format.code)
        .sizes([("SLICES_A_BLOCK", layout.slices_a_block()), ("HEADER_BYTES", layout.header_bytes())])
        .reads_array("weight_quads", planes, "vec4u")
        .reads_array("weight_words", planes, "u32")
}
