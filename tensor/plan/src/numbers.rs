//! The numeric checks: which numbers are faults, and how one is reported.

use std::fmt;

use kvern_graph::{Graph, Node, Op, ValueId};

/// The first result of a run that was NaN or infinite.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BadNumber {
    /// The place of the node in the graph that the back end runs.
    pub node: usize,
    /// The name of its op.
    pub op: &'static str,
    /// The name of its result, which may be empty.
    pub tensor: String,
    /// Where in that result the number is.
    pub index: Vec<usize>,
    /// The number.
    pub number: f32,
    /// The operands that have names.
    sources: Vec<String>,
    location: String,
}

impl BadNumber {
    /// The position of the first of these results of `op` that is a fault.
    #[inline]
    pub fn find(op: Op, results: &[f32]) -> Option<usize> {
        let lowest = if op.may_hold_mask() { f32::NEG_INFINITY } else { f32::MIN };
        let is_sound = |result: &f32| (*result >= lowest) & (*result <= f32::MAX);
        // With no early exit, the usual case compiles to vector code.
        let sound = results.iter().fold(true, |sound, result| sound & is_sound(result));
        if sound { None } else { results.iter().position(|result| !is_sound(result)) }
    }

    /// Describes `number`, found at `position` among the row-major elements of a computed value or state.
    pub fn new(graph: &Graph, value: ValueId, position: usize, number: f32) -> Self {
        let writes = |node: &Node| node.outputs.contains(&value);
        let node = graph.nodes().iter().position(writes).expect("a node wrote the number");
        let (Node { op, inputs, location, .. }, shape) = (&graph.nodes()[node], &graph[value].shape);
        let names = inputs.iter().map(|view| graph[view.value].name.clone());
        Self {
            node,
            op: op.name(),
            tensor: graph[value].name.clone(),
            index: shape
                .strides()
                .iter()
                .zip(shape.iter())
                .map(|(stride, dim)| position / stride % dim.max())
                .collect(),
            number,
            sources: names.filter(|name| !name.is_empty()).collect(),
            location: location.to_string(),
        }
    }
}

impl fmt::Display for BadNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, op, tensor, index, number, sources, location } = self;
        let tensor = if tensor.is_empty() { "its result" } else { tensor };
        write!(f, "node {node} ({op}) computed {number} at {index:?} of {tensor}")?;
        if !sources.is_empty() {
            write!(f, ", from {}", sources.join(", "))?;
        }
        write!(f, " (built at {location})")
    }
}
