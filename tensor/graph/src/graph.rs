//! A finished graph: values, and the nodes that compute them in build order.

use std::ops::Index;
use std::panic::Location;
use std::sync::Arc;

use kvern_quant::DType;

use crate::{Count, Dim, Op, Scope, Shape, View};

/// Names a [`Value`] in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// Where a value's elements come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The caller gives them with each run.
    Input,
    /// They are loaded once, by the value's name.
    Weight,
    /// The graph holds them.
    Constant(Arc<[f32]>),
    /// They persist between runs. All versions share the memory of the first.
    State {
        /// The version that a run starts with.
        first: ValueId,
        /// What the state is for.
        kind: StateKind,
    },
    /// A node computes them.
    Computed,
}

/// How state starts, and how it is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// Zeros, in an order that is private to the back end.
    Pages,
    /// Row-major `F32`, loaded by the value's name. Optimizers train it.
    Parameter,
    /// Row-major `F32`, loaded by the value's name if there is such a tensor, and otherwise zeros.
    Variable,
}

/// A row-major tensor that never changes.
#[derive(Clone, Debug)]
pub struct Value {
    /// Empty for most computed values.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Shape,
    /// Where the elements come from.
    pub origin: Origin,
    /// Where it was declared.
    pub scope: Scope,
}

impl Value {
    /// The size when every count is at its maximum. The builder has checked that it can be represented.
    pub fn max_bytes(&self) -> usize {
        self.shape.max_len() / self.dtype.block_len() * self.dtype.block_bytes()
    }

    /// `None` unless it is state.
    pub fn state_kind(&self) -> Option<StateKind> {
        match self.origin {
            Origin::State { kind, .. } => Some(kind),
            _ => None,
        }
    }
}

/// One application of an op.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands, already broadcast.
    pub inputs: Vec<View>,
    /// Its results, of which most ops have one.
    pub outputs: Vec<ValueId>,
    /// The line that built it.
    pub location: &'static Location<'static>,
    /// Where in the network it is.
    pub scope: Scope,
}

impl Node {
    /// Its last result, which comes after any state that it writes.
    pub fn output(&self) -> ValueId {
        self.outputs[self.outputs.len() - 1]
    }

    /// The values that it reads, and then those that it writes.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().map(|view| view.value).chain(self.outputs.iter().copied())
    }

    /// The operand that picks rows, columns or experts, if there is one, and how many there are to pick.
    pub fn picks(&self) -> Option<(&View, Dim)> {
        let shape = |operand: usize| &self.inputs[operand].shape;
        match self.op {
            Op::Gather | Op::ScatterAdd => Some((&self.inputs[1], shape(0)[0])),
            Op::Take | Op::CrossEntropy => Some((&self.inputs[1], shape(0).columns())),
            Op::Spread { len } => Some((&self.inputs[1], len.into())),
            Op::ExpertLinear => Some((&self.inputs[2], shape(1)[0])),
            _ => None,
        }
    }
}

/// A computation whose shapes have been checked, which a session can run.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) counts: Vec<Count>,
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<(String, ValueId)>,
}

// These serve back ends, and are no part of the stable interface.
#[doc(hidden)]
impl Graph {
    /// The counts, in order of declaration.
    pub fn counts(&self) -> &[Count] {
        &self.counts
    }

    /// Every value, in order of declaration.
    pub fn values(&self) -> impl ExactSizeIterator<Item = (ValueId, &Value)> {
        self.values.iter().enumerate().map(|(index, value)| (ValueId(index), value))
    }

    /// The nodes, each after those it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The caller's inputs, in order of declaration.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        self.values().filter(|(_, value)| value.origin == Origin::Input).map(|(id, _)| id)
    }

    /// The weights, in order of declaration.
    pub fn weights(&self) -> impl Iterator<Item = &Value> {
        self.values.iter().filter(|value| value.origin == Origin::Weight)
    }

    /// The first version of each state, with its kind.
    pub fn states(&self) -> impl Iterator<Item = (ValueId, StateKind)> {
        self.values()
            .filter_map(|(id, value)| Some((id, value.state_kind().filter(|_| self.owner(id) == id)?)))
    }

    /// The results that the caller can read, with their names.
    pub fn outputs(&self) -> &[(String, ValueId)] {
        &self.outputs
    }

    /// Whether the caller can read this value.
    pub fn is_output(&self, id: ValueId) -> bool {
        self.outputs.iter().any(|&(_, output)| output == id)
    }

    /// The value that owns this one's memory: the first version of a state, and otherwise itself.
    pub fn owner(&self, id: ValueId) -> ValueId {
        match self[id].origin {
            Origin::State { first, .. } => first,
            _ => id,
        }
    }

    /// Whether a view shows all of its value, unchanged.
    pub fn is_whole(&self, view: &View) -> bool {
        view.shape == self[view.value].shape && self.covers(view)
    }

    /// Whether a view shows all of its value in order, perhaps in another shape.
    pub fn covers(&self, view: &View) -> bool {
        let shape = &self[view.value].shape;
        view.offset == 0
            && view.is_contiguous()
            && (view.shape == *shape || view.shape.holds_as_many_as(shape))
    }

    /// This graph with its nodes in another order, given by their present places. Each must still come after those that
    /// it reads, and before any that replaces the state that it reads.
    ///
    /// # Panics
    /// Unless `order` has each node once.
    pub fn reordered(mut self, order: &[usize]) -> Self {
        assert_eq!(order.len(), self.nodes.len(), "every node has a place");
        let mut nodes = Vec::from_iter(self.nodes.drain(..).map(Some));
        self.nodes.extend(order.iter().map(|&index| nodes[index].take().expect("no node has two places")));
        self
    }

    /// This graph without the nodes that affect neither an output nor any state.
    pub fn pruned(mut self) -> Self {
        let mut needed: Vec<bool> = self.values.iter().map(|value| value.state_kind().is_some()).collect();
        self.outputs.iter().for_each(|(_, value)| needed[value.0] = true);
        let is_needed = |node: &Node, needed: &[bool]| node.outputs.iter().any(|value| needed[value.0]);
        for node in self.nodes.iter().rev() {
            if is_needed(node, &needed) {
                node.inputs.iter().for_each(|view| needed[view.value.0] = true);
            }
        }
        self.nodes.retain(|node| is_needed(node, &needed));
        self
    }
}

#[doc(hidden)]
impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}
