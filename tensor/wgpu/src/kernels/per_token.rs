//! Runs of small ops, such as RoPE and the writes to a cache, as one launch. A workgroup takes a token through them all.

use std::collections::HashSet;

use kvern_graph::{Dim, Graph, Node, Op, Shape};

use crate::launch::Launch;
use crate::settings::MOST_BINDINGS;

const THREADS: usize = 256;
/// A longer row is better spread over many workgroups.
const MOST_ELEMENTS: usize = 64 * THREADS;

/// Whether the last of these nodes can join the rest.
pub fn fuses(graph: &Graph, nodes: &[&Node]) -> bool {
    let Some((node, earlier)) = nodes.split_last() else { return false };
    let Some(tokens) = tokens_of(graph, node) else { return false };
    // No barrier reaches other workgroups.
    let reads_own_token = node.inputs.iter().all(|view| {
        earlier.iter().all(|before| before.output() != view.value)
            || graph.covers(view) && view.shape[0] == tokens
    });
    let values: HashSet<_> =
        nodes.iter().flat_map(|node| node.values()).map(|value| graph.owner(value)).collect();
    tokens_of(graph, nodes[0]) == Some(tokens) && reads_own_token && values.len() < MOST_BINDINGS
}

/// Each of the `parts` is a node's own launch, which defines `item` and `len`.
pub fn join(graph: &Graph, first: &Node, parts: impl Iterator<Item = Launch>) -> Launch {
    let tokens = items_of(graph, first)[0];
    let (mut launch, mut body) = (Launch::new(THREADS, "").len("tokens", tokens), String::new());
    for (number, part) in parts.enumerate() {
        launch = launch.including(part, &format!("_{number}"));
        let each = format!("(len_{number}() / tokens())");
        body += &format!("for (var index = thread; index < {each}; index += THREADS) {{\n");
        body += &format!("item_{number}(at.x * {each} + index);\n}}\nstorageBarrier();\n");
    }
    launch.code(&format!("fn run(at: vec3u, thread: u32) {{\n{body}}}")).grid([tokens.into()])
}

fn items_of<'g>(graph: &'g Graph, node: &'g Node) -> &'g Shape {
    if node.op == Op::WriteRows { &node.inputs[1].shape } else { &graph[node.output()].shape }
}

/// `None` unless the node computes a short row for each of a counted number of tokens.
fn tokens_of(graph: &Graph, node: &Node) -> Option<Dim> {
    let is_small = matches!(
        node.op,
        Op::Rope(_) | Op::WriteRows | Op::Scale(_) | Op::Unary(_) | Op::Binary(_) | Op::Glu(_)
    );
    let shape = items_of(graph, node);
    let tokens = shape[0];
    let has_rows = shape.len() > 1 && tokens.constant().is_none() && shape.is_gapless();
    (is_small && has_rows && shape.max_len() / tokens.max() <= MOST_ELEMENTS).then_some(tokens)
}
