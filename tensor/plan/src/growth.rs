//! State that a GPU holds only as far as it is used, and moves to a larger buffer as runs reach further.

use std::collections::HashMap;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, StateKind, Value, ValueId};

use crate::indices::state_reach;
use crate::{Error, Input, unit_bytes};

/// How much a device holds of each state that grows. It starts with one page or slot of each.
pub struct Growth {
    inputs: Vec<ValueId>,
    states: HashMap<ValueId, Held>,
}

struct Held {
    /// The size of a page or slot.
    unit: usize,
    len: usize,
}

impl Growth {
    /// The most that must be free for a graph to fit, however far its state may grow.
    pub const HEADROOM: usize = 512 << 20;

    /// `page_bytes` gives the size of one page of some state, whose layout is the back end's own.
    pub fn new(graph: &Graph, weights: &dyn TensorSource, page_bytes: impl Fn(&Value) -> usize) -> Self {
        let growing = graph.states().filter_map(|(id, kind)| {
            let state = &graph[id];
            let unit = match kind {
                StateKind::Pages => page_bytes(state),
                StateKind::Variable
                    if weights.tensor(&state.name).is_none() && is_only_recurred(graph, id) =>
                {
                    unit_bytes(state)
                }
                _ => return None,
            };
            Some((id, Held { unit, len: 1 }))
        });
        Self { inputs: graph.inputs().collect(), states: growing.collect() }
    }

    /// The size that the buffer of a weight, a constant or some state has now.
    pub fn bytes(&self, graph: &Graph, id: ValueId) -> usize {
        self.states.get(&id).map_or(graph[id].max_bytes(), |held| held.unit * held.len)
    }

    /// The bytes that must be free for the graph to fit.
    pub fn headroom(&self, graph: &Graph) -> usize {
        let growth = self.states.iter().map(|(&id, held)| held.unit * (graph[id].shape[0].max() - held.len));
        growth.sum::<usize>().min(Self::HEADROOM)
    }

    /// Makes room for all that a run reaches, as [`extend`](Self::extend) does.
    pub fn prepare(
        &mut self,
        graph: &Graph,
        inputs: &[Input],
        mut resize: impl FnMut(ValueId, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for node in graph.nodes() {
            let given =
                |id: ValueId| cast_slice(inputs[self.inputs.partition_point(|&input| input < id)].words());
            let Some(reach) = state_reach(node, given) else { continue };
            for id in node.inputs.iter().map(|view| graph.owner(view.value)) {
                self.extend(graph, id, reach, |bytes| resize(id, bytes))?;
            }
        }
        Ok(())
    }

    /// Makes room for the first `len` pages or slots of some state. `resize` gives it a buffer of at least so many
    /// bytes, whose rest is zeros. It is asked for somewhat more than is needed, so that growth is rare, and failing
    /// that for just enough.
    pub fn extend(
        &mut self,
        graph: &Graph,
        state: ValueId,
        len: usize,
        mut resize: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(held) = self.states.get_mut(&state).filter(|held| held.len < len) else { return Ok(()) };
        let mut resize = |len: usize| resize(len * held.unit).map(|()| len);
        held.len = match resize((len + len / 4 + 4).min(graph[state].shape[0].max())) {
            Err(Error::Memory { .. }) => resize(len),
            outcome => outcome,
        }?;
        Ok(())
    }

    /// Forgets how far some state has grown, when it is given another program's buffer.
    pub fn restart(&mut self, state: ValueId) {
        self.states.entry(state).and_modify(|held| held.len = 1);
    }
}

/// Whether a variable is used only by ops that name its slots.
fn is_only_recurred(graph: &Graph, state: ValueId) -> bool {
    graph.nodes().iter().all(|node| {
        let others = &node.inputs[usize::from(node.op.is_recurrent())..];
        others.iter().all(|view| graph.owner(view.value) != state)
    })
}
