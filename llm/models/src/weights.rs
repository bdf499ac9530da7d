//! A model's tensors under GGUF's names.

use std::collections::HashMap;

use indexmap::IndexMap;
use kvern_files::{StoredTensor, TensorEntry, TensorSource};
use kvern_quant::DType;

use crate::error::Fault;
use crate::lora::Attached;
use crate::network::Tensors;
use crate::tensor::LazyTensor;

#[derive(Default)]
pub(crate) struct Weights {
    pub tensors: IndexMap<String, LazyTensor>,
    /// What [`round_fp8`](Self::round_fp8) replaced.
    unrounded: Vec<(String, LazyTensor)>,
    pub adapters: Vec<Attached>,
    /// For each matrix that any of those changes, the index and the rank of each that does.
    pub ranks: HashMap<String, Vec<(usize, usize)>>,
}

impl Weights {
    pub fn new(entries: impl IntoIterator<Item = TensorEntry>) -> Self {
        let tensors = entries.into_iter().map(|entry| (entry.name.clone(), entry.into())).collect();
        Self { tensors, ..Self::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn insert(&mut self, name: &str, mut tensor: LazyTensor) -> Option<LazyTensor> {
        tensor.entry.name = name.into();
        self.tensors.insert(name.into(), tensor)
    }

    /// Replaces a tensor with what `change` makes of it, if there is such a tensor.
    pub fn change(
        &mut self,
        name: &str,
        change: impl FnOnce(LazyTensor) -> Result<LazyTensor, Fault>,
    ) -> Result<(), Fault> {
        if let Some(tensor) = self.tensors.get_mut(name) {
            *tensor = change(tensor.clone())?;
        }
        Ok(())
    }

    /// Makes Q8_0 of what was FP8, where its rows allow. That is about as small, loses far less than FP8 did, and has
    /// faster kernels.
    pub fn round_fp8(&mut self) {
        for (name, tensor) in self.tensors.iter_mut().filter(|(_, tensor)| tensor.was_fp8) {
            if let Ok(rounded) = tensor.clone().recode(DType::Q8_0, |_, _| {}) {
                self.unrounded.push((name.clone(), std::mem::replace(tensor, rounded)));
            }
        }
    }

    /// Undoes [`round_fp8`](Self::round_fp8).
    pub fn unround(&mut self) {
        self.tensors.extend(self.unrounded.drain(..));
    }
}

impl Tensors for Weights {
    /// The type that [`tensor`](TensorSource::tensor) gives, without the work.
    fn dtype(&self, name: &str) -> Option<DType> {
        let entry = &self.tensors.get(name)?.entry;
        // What no matmul reads is widened once, at loading, so that no run has to.
        let is_small = entry.shape.len() == 1 || name.ends_with(".bias") || name.ends_with("conv1d.weight");
        if is_small { Some(DType::F32) } else { entry.dtype() }
    }

    fn values(&self, name: &str) -> Option<Vec<f32>> {
        self.tensor(name).map(|tensor| tensor.dtype.decode_to_vec(&tensor.data))
    }

    fn adapter_count(&self) -> usize {
        self.adapters.len()
    }

    fn ranks(&self, matrix: &str) -> &[(usize, usize)] {
        self.ranks.get(matrix).map_or(&[], Vec::as_slice)
    }
}

impl TensorSource for Weights {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        let (mut tensor, dtype) = (self.tensors.get(name)?.read()?, self.dtype(name)?);
        if dtype != tensor.dtype {
            tensor.data = dtype.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data)).into();
            tensor.dtype = dtype;
        }
        Some(tensor)
    }
}

/// The number of the layer that a tensor belongs to.
pub fn layer_of(name: &str) -> Option<usize> {
    let (layer, _) = name.strip_prefix("blk.")?.split_once('.')?;
    layer.parse().ok()
}
