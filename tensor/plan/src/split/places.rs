//! Where a graph can be cut.

use std::ops::Range;

use kvern_graph::{Graph, Node, Origin};
use kvern_quant::DType;

/// Moves nodes to the host until no cut parts the users of some state, or of a value that could not be an input.
pub fn keep_together(graph: &Graph, on_host: &mut [bool]) {
    let mut spans: Vec<Option<Range<usize>>> = vec![None; graph.values().len()];
    for (index, node) in graph.nodes().iter().enumerate() {
        for id in node.values() {
            let value = &graph[id];
            let travels = matches!(value.dtype, DType::F32 | DType::I32) && value.shape.is_gapless();
            if value.state_kind().is_some() || value.origin == Origin::Computed && !travels {
                spans[graph.owner(id).0].get_or_insert(index..index).end = index + 1;
            }
        }
    }
    let is_parted = |places: &[bool]| places.contains(&true) && places.contains(&false);
    while let Some(span) = spans.iter().flatten().find(|&span| is_parted(&on_host[span.clone()])) {
        on_host[span.clone()].fill(true);
    }
}

/// How many of the first nodes read `shares` in `whole` of the weights. The last share takes every node.
pub fn prefix_with_weights(graph: &Graph, shares: usize, whole: usize) -> usize {
    let bytes = || graph.nodes().iter().map(|node| bytes_read(graph, node));
    let wanted = bytes().sum::<usize>().div_ceil(whole) * shares;
    let mut before = 0;
    let is_within = |own: &usize| {
        before += own;
        shares == whole || before - own < wanted
    };
    bytes().take_while(is_within).count()
}

/// The bytes of weights that the chosen nodes read.
pub fn weight_bytes(graph: &Graph, chosen: &[bool]) -> usize {
    graph
        .nodes()
        .iter()
        .zip(chosen)
        .filter(|&(_, &chosen)| chosen)
        .map(|(node, _)| bytes_read(graph, node))
        .sum()
}

fn bytes_read(graph: &Graph, node: &Node) -> usize {
    let operands = node.inputs.iter().map(|view| &graph[view.value]);
    operands.filter(|value| value.origin == Origin::Weight).map(|value| value.max_bytes()).sum()
}
