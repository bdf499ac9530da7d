//! Tensors as files hold them.

use std::collections::HashMap;
use std::sync::Arc;

use kvern_quant::DType;

use crate::{Bytes, DeviceCopies, FileStamp};

/// A tensor's type, shape and row-major data.
#[derive(Clone, Debug)]
pub struct StoredTensor {
    /// How the elements are stored.
    pub dtype: DType,
    /// The dimensions in NumPy order: the last varies fastest.
    pub shape: Vec<usize>,
    /// The elements, possibly unaligned.
    pub data: Bytes,
}

/// Anything that finds tensors by name.
pub trait TensorSource: Sync {
    /// The tensor called `name`, if there is one of a type that kvern can decode.
    fn tensor(&self, name: &str) -> Option<StoredTensor>;

    /// The files that the tensors are mapped from, for those who go on reading them to check.
    fn files(&self) -> &[Arc<FileStamp>] {
        &[]
    }

    /// Where the programs that load these tensors find each other's copies. Without it, each makes its own. A name
    /// must give the same tensor for as long as it gives the same copies.
    fn device_copies(&self) -> Option<&DeviceCopies> {
        None
    }
}

impl TensorSource for HashMap<String, StoredTensor> {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.get(name).cloned()
    }
}

/// A row of a file's tensor table. Its type may be one that kvern can name but not decode.
#[derive(Clone, Debug)]
pub struct TensorEntry {
    /// The name in the file.
    pub name: String,
    /// The type's usual name, such as `Q4_K` or `IQ4_NL`.
    pub type_name: String,
    /// The dimensions in NumPy order.
    pub shape: Vec<usize>,
    /// The elements, possibly unaligned.
    pub data: Bytes,
}

impl TensorEntry {
    /// The type, if kvern can decode it.
    pub fn dtype(&self) -> Option<DType> {
        DType::from_name(&self.type_name)
    }

    /// The size that its type and shape come to, or else that of its data.
    pub fn bytes(&self) -> usize {
        let size = self.dtype().zip(element_count(&self.shape)).and_then(|(dtype, len)| dtype.bytes_for(len));
        size.unwrap_or(self.data.len())
    }

    /// The tensor, if kvern can decode its type.
    pub fn stored(&self) -> Option<StoredTensor> {
        Some(StoredTensor { dtype: self.dtype()?, shape: self.shape.clone(), data: self.data.clone() })
    }
}

/// The product of the dimensions, unless it overflows.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &dimension| count.checked_mul(dimension))
}
