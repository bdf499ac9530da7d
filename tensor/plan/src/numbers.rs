//! The numeric checks: which numbers are faults, and how one is reported.

use std::fmt;

use kvern_graph::{Graph, Node, Op, StateKind, ValueId, View};
use kvern_quant::DType;

use crate::Error;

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

/// Checks what a step wrote on a GPU. `read` fetches as many of the value's first elements as there are, up to a limit.
pub fn check_written(
    graph: &Graph,
    id: ValueId,
    counts: &[usize],
    read: impl FnOnce(usize) -> Result<Vec<f32>, Error>,
) -> Result<(), Error> {
    let value = &graph[id];
    if value.dtype != DType::F32 || value.state_kind() == Some(StateKind::Pages) {
        return Ok(());
    }
    let numbers =
        read(if value.shape.is_gapless() { value.shape.len_at(counts) } else { value.shape.max_len() })?;
    let op = graph.nodes().iter().find(|node| node.outputs.contains(&id)).expect("a step wrote it").op;
    let view = View::whole(id, value.shape.clone());
    let mut positions = view.positions(counts).take_while(|&at| at < numbers.len());
    match positions.find(|&at| BadNumber::find(op, &numbers[at..=at]).is_some()) {
        Some(at) => Err(BadNumber::new(graph, id, at, numbers[at]).into()),
        None => Ok(()),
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
