//! What a device must provide to run graphs.

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Shape, Value, ValueId};

use crate::Error;

/// A device. Use it through a [`Session`](crate::Session), which checks every call first.
pub trait Backend: Send + Sync {
    /// A short name, such as `cpu`.
    fn name(&self) -> &str;

    /// Places and packs the graph's weights, reserves its state, and plans it.
    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error>;
}

/// A graph on a device, with its weights and state.
pub trait Program: Send {
    /// Starts a run, and may return before it ends. Counts and inputs are in order of declaration.
    fn submit(&mut self, counts: &[usize], inputs: &[Input]) -> Result<(), Error>;

    /// Waits for the latest run, and returns the first `len` elements of one of the graph's outputs.
    fn output(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error>;
}

/// The elements of one input for one run, in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// Numbers.
    F32(&'a [f32]),
    /// Indices or positions.
    I32(&'a [i32]),
}

/// Fetches a weight, and checks that it is what the graph declared.
pub fn stored_weight(weights: &dyn TensorSource, declared: &Value) -> Result<StoredTensor, Error> {
    let refuse = |problem: String| Error::Weight { name: declared.name.clone(), problem };
    let stored = weights.tensor(&declared.name).ok_or_else(|| refuse("is missing".into()))?;
    let shape = Shape::from(stored.shape.as_slice());
    if (stored.dtype, &shape) != (declared.dtype, &declared.shape) {
        return Err(refuse(format!(
            "is {} {shape}, not {} {}",
            stored.dtype, declared.dtype, declared.shape
        )));
    }
    if stored.data.len() != declared.max_bytes() {
        return Err(refuse(format!("has {} bytes, not {}", stored.data.len(), declared.max_bytes())));
    }
    Ok(stored)
}
