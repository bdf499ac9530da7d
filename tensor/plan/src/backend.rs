//! What a device must provide to run graphs.

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Node, Shape, StateKind, Value, ValueId};

use crate::{Diagnostics, Error, Shortlist};

/// A device. Use it through a [`Session`](crate::Session), which checks every call first.
pub trait Backend: Send + Sync {
    /// A short name, such as `cpu`.
    fn name(&self) -> &str;

    /// Whether it has a kernel for a node, or for each node of its decomposition.
    fn can_run(&self, _graph: &Graph, _node: &Node) -> bool {
        true
    }

    /// How far a graph's results may stray, as a share of the largest, because kernels round their operands.
    #[doc(hidden)]
    fn rounding(&self, _graph: &Graph) -> f32 {
        0.0
    }

    /// Places and packs the graph's weights, reserves its state, and plans it.
    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error>;

    /// Loads parts of one graph. They take turns, and each one's outputs are read before the next runs.
    fn load_parts(&self, parts: &[Part], weights: &dyn TensorSource) -> Result<Vec<Box<dyn Program>>, Error> {
        parts.iter().map(|part| self.load(&part.graph, weights)).collect()
    }

    /// What loading those parts would take, if it can tell.
    fn budget(&self, _parts: &[Part], _weights: &dyn TensorSource) -> Result<Option<Budget>, Error> {
        Ok(None)
    }

    /// Whether it can be given a part that [is streamed](Part::is_streamed).
    fn streams_weights(&self) -> bool {
        false
    }
}

/// A device's share of a graph.
pub struct Part {
    /// Its nodes.
    pub graph: Graph,
    /// Whether the matrices of its products stay on the host, to be sent for each run.
    pub is_streamed: bool,
}

/// Bytes of a device's memory.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// For weights, intermediate results, and some room for state to grow.
    pub needed: usize,
    /// What it has.
    pub free: usize,
}

/// A graph on a device, with its weights and state.
pub trait Program: Send {
    /// Starts a run, and may return before it ends. Counts and inputs are in order of declaration.
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error>;

    /// Waits for the latest run, and returns the first `len` elements of an output, a parameter or a variable.
    /// Indices keep their bits.
    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error>;

    /// Waits for the latest run, and returns a list for each of the first `rows` rows of an `F32` output, if that is
    /// cheaper than reading them.
    fn shortlists(&mut self, _value: ValueId, _rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        Ok(None)
    }
}

/// The elements of one input for one run, in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// Numbers.
    F32(&'a [f32]),
    /// Indices or positions.
    I32(&'a [i32]),
}

impl<'a> Input<'a> {
    /// The elements, with indices keeping their bits.
    pub fn words(self) -> &'a [f32] {
        match self {
            Input::F32(elements) => elements,
            Input::I32(elements) => bytemuck::cast_slice(elements),
        }
    }
}

/// Fetches a weight, and checks that it is what the graph declared.
pub fn stored_weight(weights: &dyn TensorSource, declared: &Value) -> Result<StoredTensor, Error> {
    let refuse = |problem: String| Error::Weight { name: declared.name.clone(), problem };
    let stored = weights.tensor(&declared.name).ok_or_else(|| refuse("is missing".into()))?;
    let shape = Shape::from(stored.shape.as_slice());
    // State is widened as it is loaded, so any type will do.
    let dtype = if declared.state_kind().is_some() { stored.dtype } else { declared.dtype };
    if (stored.dtype, &shape) != (dtype, &declared.shape) {
        return Err(refuse(format!("is {} {shape}, not {dtype} {}", stored.dtype, declared.shape)));
    }
    if Some(stored.data.len()) != dtype.bytes_for(shape.max_len()) {
        return Err(refuse(format!("has {} bytes, which are not {dtype} {shape}", stored.data.len())));
    }
    Ok(stored)
}

/// What state starts as, or `None` for zeros.
pub fn first_values(weights: &dyn TensorSource, state: &Value) -> Result<Option<StoredTensor>, Error> {
    let loaded = match state.state_kind() {
        Some(StateKind::Parameter) => true,
        Some(StateKind::Variable) => weights.tensor(&state.name).is_some(),
        _ => false,
    };
    loaded.then(|| stored_weight(weights, state)).transpose()
}
