//! Which nodes share a step with a matmul.

use kvern_graph::{Graph, Node, Op};
use kvern_plan::Pattern;

use crate::layout::Layout;

/// Each weight takes four of a launch's bindings.
const MOST_WEIGHTS: usize = 3;

pub fn fuses(graph: &Graph, pattern: Pattern, nodes: &[&Node], piece_bytes: usize) -> bool {
    let matmuls = Vec::from_iter(nodes.iter().filter(|node| node.op.is_weight_matmul()));
    let weights = Vec::from_iter(matmuls.iter().map(|node| &graph[node.inputs[1].value]));
    // They share their prepared activations, and their tokens' lists by expert.
    let traits = weights.iter().map(|weight| (weight.dtype.is_quantised(), weight.shape.iter().nth_back(2)));
    let are_alike = Vec::from_iter(traits).windows(2).all(|pair| pair[0] == pair[1]);
    match pattern {
        Pattern::SharedInput => are_alike && weights.len() <= MOST_WEIGHTS,
        Pattern::Glu => {
            are_alike && weights.iter().all(|weight| Layout::of(weight).pieces(piece_bytes).count() == 1)
        }
        Pattern::NormBefore => matmuls.iter().all(|node| node.op == Op::Linear),
        Pattern::AddAfter => true,
        Pattern::WeightedSum | Pattern::PerToken => false,
    }
}
