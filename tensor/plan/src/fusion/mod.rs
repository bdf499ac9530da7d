//! The rewrite pass that fuses nodes, for every back end.
//!
//! It finds each [`Pattern`] by dataflow, so the order in which a graph was built does not change what is fused. A back
//! end opts into a match through [`Lowering::fuses`]. The nodes are then put in an order in which each group is a run.

mod dataflow;
mod matmul_group;
mod matmuls;
mod per_token;
mod schedule;

use std::ops::Range;

use dataflow::Dataflow;
use kvern_graph::{Binary, Graph, Node, Op, Reduce, ValueId};
pub use matmul_group::{Matmuls, Product, Up};

use crate::Lowering;

/// A way for nodes to share a step. The matmuls are by stored weights.
///
/// A result that a later node of the group reads has no other use, and never reaches memory. The exception is
/// [`PerToken`](Self::PerToken).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Matmuls of one layer that differ only in their weights.
    SharedInput,
    /// The matmuls for gate and up, or one whose halves those are, and then their GLU.
    Glu,
    /// An RMS norm, and then what takes it: one matmul, or a group of either pattern above.
    NormBefore,
    /// One matmul, perhaps with its norm, and then its sum with something else.
    AddAfter,
    /// Rows `[token, term, column]` times a number each, and then their sum over the terms.
    WeightedSum,
    /// Any nodes that have no other between them. The back end says which, given the run so far and then one more.
    PerToken,
}

/// The nodes of one step.
#[derive(Clone, Debug)]
pub struct Group {
    /// Their places in the rewritten graph.
    pub nodes: Range<usize>,
    /// The last pattern that added to it, or `None` for a lone node that none took.
    pub pattern: Option<Pattern>,
}

impl Group {
    /// The results that reach memory.
    pub(crate) fn writes(&self, graph: &Graph) -> Vec<ValueId> {
        let nodes = &graph.nodes()[self.nodes.clone()];
        let is_consumed =
            |value: ValueId| nodes.iter().flat_map(|node| &node.inputs).any(|view| view.value == value);
        let results = nodes.iter().flat_map(|node| node.outputs.iter().copied());
        results.filter(|&value| self.pattern == Some(Pattern::PerToken) || !is_consumed(value)).collect()
    }
}

/// A group, by its nodes' places in the graph as it was built.
#[derive(Clone)]
struct Match {
    nodes: Vec<usize>,
    pattern: Option<Pattern>,
}

struct Matcher<'a> {
    graph: &'a Graph,
    flow: Dataflow,
    fuses: &'a dyn Fn(Pattern, &[&Node]) -> bool,
    /// Whether each node is in a group yet.
    is_taken: Vec<bool>,
}

/// The same nodes in an order that keeps groups together, and those groups.
pub(crate) fn rewrite(lowering: &impl Lowering, graph: Graph) -> (Graph, Vec<Group>) {
    let fuses = &|pattern: Pattern, nodes: &[&Node]| lowering.fuses(&graph, pattern, nodes);
    let len = graph.nodes().len();
    let mut matcher =
        Matcher { graph: &graph, flow: Dataflow::of(&graph), fuses, is_taken: vec![false; len] };

    let mut matches = matcher.matmuls();
    matches.extend((0..len).filter_map(|node| matcher.weighted_sum(node)));
    matches.extend((0..len).filter(|&node| !matcher.is_taken[node]).map(Match::lone));
    let matches = matcher.join_per_token(schedule::ordered(&matcher.flow, matches));

    let (mut order, mut groups) = (Vec::new(), Vec::new());
    for Match { nodes, pattern } in schedule::ordered(&matcher.flow, matches) {
        groups.push(Group { nodes: order.len()..order.len() + nodes.len(), pattern });
        order.extend(nodes);
    }
    (graph.reordered(&order), groups)
}

impl Match {
    fn lone(node: usize) -> Self {
        Self { nodes: vec![node], pattern: None }
    }
}

impl Matcher<'_> {
    fn node(&self, index: usize) -> &Node {
        &self.graph.nodes()[index]
    }

    fn is_accepted(&self, pattern: Pattern, nodes: &[usize]) -> bool {
        (self.fuses)(pattern, &Vec::from_iter(nodes.iter().map(|&node| self.node(node))))
    }

    /// Makes a group of these nodes, if the back end wants it.
    fn take(&mut self, pattern: Pattern, nodes: Vec<usize>) -> Option<Match> {
        if !self.is_accepted(pattern, &nodes) {
            return None;
        }
        nodes.iter().for_each(|&node| self.is_taken[node] = true);
        Some(Match { nodes, pattern: Some(pattern) })
    }

    /// Whether a node can be put off until its result is wanted. One that reads state must come before the next write.
    fn can_wait(&self, node: usize) -> bool {
        self.node(node).inputs.iter().all(|view| self.graph[view.value].state_kind().is_none())
    }

    /// The node that computes a value, if only these `readers` need it and it can wait for them.
    fn private_source(&self, value: ValueId, readers: &[usize]) -> Option<usize> {
        let source = self.flow.producers[value.0]?;
        let is_private = self.flow.readers[value.0].iter().all(|reader| readers.contains(reader));
        (is_private && self.can_wait(source) && !self.graph.is_output(value)).then_some(source)
    }

    fn weighted_sum(&mut self, sum: usize) -> Option<Match> {
        let Node { op: Op::Reduce { kind: Reduce::Sum, axis: 1 }, inputs, .. } = self.node(sum) else {
            return None;
        };
        let product =
            self.private_source(inputs[0].value, &[sum]).filter(|_| self.graph.is_whole(&inputs[0]))?;
        let Node { op: Op::Binary(Binary::Mul), inputs, .. } = self.node(product) else { return None };
        let is_weighted = matches!(inputs[1].strides[..], [_, _, 0]);
        is_weighted.then(|| self.take(Pattern::WeightedSum, vec![product, sum]))?
    }
}

#[cfg(test)]
mod tests;
