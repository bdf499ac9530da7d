//! The kernels that read a weight in planes.

use kvern_graph::{Graph, Node, Op, Origin, View};
use kvern_quant::DType;

use super::{ALIGNMENT, SIDE, THREADS, Work};
use crate::Features;
use crate::launch::{Launch, Resource};
use crate::layout::Layout;
use crate::len::Len;

/// The tokens that the decoding kernel takes at once, if there are several.
const BATCH: usize = 4;
/// Past this many tokens, the tiled kernel takes over.
const FEW_TOKENS: usize = 3 * BATCH;
/// For experts, that happens past this many tokens for each, on average.
const FEW_TOKENS_AN_EXPERT: usize = 3;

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

/// Quantises the input of some matmuls once, and multiplies it by each of their weights.
pub fn multiply(graph: &Graph, nodes: &[Node], features: Features) -> Work {
    let (x, picks, weight) = (&nodes[0].inputs[0], nodes[0].inputs.get(2), &graph[nodes[0].inputs[1].value]);
    let (layout, tokens) = (Layout::of(weight), &x.shape[..x.shape.len() - 1]);
    let sharers = if picks.is_some() && x.strides[1] == 0 { x.shape[1].max() } else { 1 };
    let distinct = if sharers > 1 { View { shape: x.shape.with(1, 1), ..x.clone() } } else { x.clone() };
    let slices = distinct.shape.with(x.shape.len() - 1, layout.slices());
    let slice_bytes = if weight.dtype.is_quantised() { 80 } else { 144 };
    let lists = (slices.max_len() * slice_bytes).next_multiple_of(ALIGNMENT);
    let quantise = Launch::new(THREADS, wgsl!("linear/quantise"))
        .code(levels(weight.dtype))
        .sizes([("WIDTH", layout.width), ("SLICES", layout.slices())])
        .reads(&["x"], [&distinct])
        .writes_array("quantised", Resource::Scratch(0), "Activations")
        .spread_over(&slices);

    let matrices = if picks.is_some() { weight.shape[0].max() } else { 1 };
    let list_len = 1 + x.shape.max_len() / layout.width;
    let few = if picks.is_some() { FEW_TOKENS_AN_EXPERT * matrices } else { FEW_TOKENS };
    let routed = |launch: Launch| match picks {
        Some(picks) => launch.reads(&["matrix_of"], [picks]),
        None => launch.code("fn matrix_of(token: u32) -> u32 { return 0u; }"),
    };
    let sized = |launch: Launch| {
        launch
            .sizes([("MATRICES", matrices), ("SHARERS", sharers), ("LIST_LEN", list_len)])
            .len("tokens", tokens)
    };
    let many = |launch: Launch| sized(launch).when(tokens, few + 1..=usize::MAX);
    let mut launches = vec![quantise];
    if picks.is_some() {
        let group = routed(Launch::new(THREADS, wgsl!("linear/group"))).grid([matrices.into()]);
        launches.push(many(group.writes_array("lists", Resource::Scratch(lists), "u32")));
    }
    for node in nodes {
        let outputs = Len::from(graph[node.output()].shape.columns());
        let decoding = |batch: usize, range| {
            let threads = layout.slices().next_power_of_two().clamp(32, 64);
            let launch = matmul(graph, node, features, Launch::new(threads, wgsl!("linear/decoding")));
            let grid = [outputs.clone().per(4), Len::from(tokens).per(batch)];
            sized(routed(launch)).sizes([("TOKENS", batch)]).grid(grid).when(tokens, range)
        };
        // Two slices of single-precision floats would not fit workgroup memory.
        let is_narrow = weight.dtype.is_quantised() && (features.int8 || features.f16);
        let tiled = many(matmul(graph, node, features, Launch::new(SIDE * SIDE / 16, wgsl!("linear/tiled"))))
            .sizes([("SIDE", SIDE), ("DEPTH", 1 + usize::from(is_narrow))])
            .grid([outputs.clone().per(SIDE), Len::from(tokens).per(SIDE * matrices), matrices.into()]);
        launches.extend(match picks {
            Some(_) => {
                let tiled = tiled.code(wgsl!("linear/listed_tokens"));
                vec![decoding(1, 1..=few), tiled.reads_array("lists", Resource::Scratch(lists), "u32")]
            }
            None => {
                vec![decoding(1, 1..=1), decoding(BATCH, 2..=few), tiled.code(wgsl!("linear/all_tokens"))]
            }
        });
    }
    Work { launches, scratch_bytes: lists + picks.map_or(0, |_| matrices * list_len * size_of::<u32>()) }
}

/// A gather from a weight, or a copy of one.
pub fn widen_rows(graph: &Graph, node: &Node) -> Launch {
    let (weight, shape) = (&node.inputs[0], &graph[node.output()].shape);
    let launch = reading(graph, weight, Launch::new(THREADS, wgsl!("linear/rows"))).writes(node.output());
    let launch = match node.inputs.get(1) {
        Some(indices) => launch.reads(&["row_of"], [indices]),
        None => launch.code("fn row_of(row: u32) -> u32 { return row; }"),
    };
    launch.spread_over(&shape.with(shape.len() - 1, Layout::of(&graph[weight.value]).slices()))
}

fn matmul(graph: &Graph, node: &Node, features: Features, launch: Launch) -> Launch {
    let is_quantised = graph[node.inputs[1].value].dtype.is_quantised();
    let dots = match (is_quantised && features.int8, is_quantised && features.f16) {
        (true, _) => wgsl!("linear/int8_dots"),
        (_, true) => concat!(wgsl!("linear/float_dots"), "alias Narrow = f16;"),
        _ => concat!(wgsl!("linear/float_dots"), "alias Narrow = f32;"),
    };
    reading(graph, &node.inputs[1], launch)
        .code(wgsl!("linear/slices"))
        .code(dots)
        .sizes([("OUTPUTS", graph[node.output()].shape.columns().max())])
        .reads_array("quantised", Resource::Scratch(0), "Activations")
        .writes(node.output())
}

/// Gives a launch the function `weight_slice`.
fn reading(graph: &Graph, weight: &View, launch: Launch) -> Launch {
    let (layout, planes) = (Layout::of(&graph[weight.value]), Resource::Planes(weight.value));
    let declare =
        |launch: Launch, (name, start, len)| launch.constant(name, format!("Plane({start}, {len})"));
    (layout.format.planes().fold(launch, declare))
        .code(wgsl!("formats/planes"))
        .code(&layout.format.code)
        .code(levels(layout.dtype))
        .constant("SCALES_HALVES", layout.format.scales_halves)
        .sizes([("WIDTH", layout.width), ("SLICES", layout.slices())])
        .sizes([("SLICES_A_BLOCK", layout.slices_a_block()), ("HEADER_BYTES", layout.header_bytes())])
        .reads_array("weight_quads", planes, "vec4u")
        .reads_array("weight_words", planes, "u32")
}

fn levels(dtype: DType) -> &'static str {
    if dtype.is_quantised() { wgsl!("linear/bytes") } else { wgsl!("linear/floats") }
}
