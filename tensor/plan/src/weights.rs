//! How a back end gets a graph's weights: from their source, or from another program that has them on the device.

use std::any::Any;
use std::sync::Arc;

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Shape, StateKind, Value};

use crate::Error;

/// The weights of one source that are on one device, in one of the forms that its kernels read.
#[derive(Clone, Copy)]
pub struct SharedWeights<'a> {
    /// If it has no [`device_copies`](TensorSource::device_copies), nothing is shared.
    pub source: &'a dyn TensorSource,
    /// Tells apart the devices that a back end has at one time.
    pub device: usize,
    /// Such as `packed`.
    pub form: &'static str,
}

impl SharedWeights<'_> {
    /// The copy that another program holds.
    pub fn find<T: Any + Send + Sync>(self, weight: &Value) -> Option<Arc<T>> {
        self.source.device_copies()?.get(&self.key(weight))
    }

    /// Lets later programs find a finished copy, which takes so many bytes. It lasts until the last of them drops it.
    pub fn publish<T: Any + Send + Sync>(self, weight: &Value, copy: T, bytes: usize) -> Arc<T> {
        match self.source.device_copies() {
            Some(copies) => copies.insert(self.key(weight), copy, bytes),
            None => Arc::new(copy),
        }
    }

    /// The copy that another program holds, or else a new one. `make` gives it, and its size.
    pub fn find_or_make<T: Any + Send + Sync>(
        self,
        weight: &Value,
        make: impl FnOnce(StoredTensor) -> (T, usize),
    ) -> Result<Arc<T>, Error> {
        if let Some(copy) = self.find(weight) {
            return Ok(copy);
        }
        let (copy, bytes) = make(stored_weight(self.source, weight)?);
        Ok(self.publish(weight, copy, bytes))
    }

    /// A graph that declares another type or shape finds nothing, and so meets the checks of [`stored_weight`].
    fn key(self, weight: &Value) -> String {
        format!("{} {} {} {} {}", self.device, self.form, weight.dtype, weight.shape, weight.name)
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
