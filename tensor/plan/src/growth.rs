//! State that a GPU holds only as far as it is used, and moves to a larger buffer as runs reach further.

use std::collections::HashMap;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Op, StateKind, Value, ValueId};

const HEADROOM: usize = 512 << 20;

/// Whether some state starts as zeros, and is used only by ops that name its pages or slots.
pub fn can_grow(graph: &Graph, state: ValueId, weights: &dyn TensorSource) -> bool {
    let value = &graph[state];
    let is_empty = value.state_kind() == Some(StateKind::Variable) && weights.tensor(&value.name).is_none();
    let is_only_recurred = || {
        graph.nodes().iter().all(|node| {
            let others = &node.inputs[usize::from(matches!(node.op, Op::CausalConv | Op::DeltaRule))..];
            others.iter().all(|view| graph.owner(view.value) != state)
        })
    };
    value.state_kind() == Some(StateKind::Pages) || is_empty && is_only_recurred()
}

/// The bytes that must be free for a graph to fit, when each of these states has one page or slot of its size.
pub fn headroom(graph: &Graph, units: &HashMap<ValueId, usize>) -> usize {
    let growth = units.iter().map(|(&id, unit)| unit * graph[id].shape[0].max().saturating_sub(1));
    growth.sum::<usize>().min(HEADROOM)
}

/// Allocates somewhat more than `len` pages or slots, so that growth is rare, or failing that just those.
pub fn with_spare<T, E>(state: &Value, len: usize, allocate: impl Fn(usize) -> Result<T, E>) -> Result<T, E> {
    allocate((len + len / 4 + 4).min(state.shape[0].max())).or_else(|_| allocate(len))
}
