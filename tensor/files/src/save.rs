//! Saving named tensors in either format. A failure leaves any old file whole.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Map, json};

use crate::limits::MAX_RANK;
use crate::safetensors::METADATA;
use crate::{Error, GgufWriter, Metadata, StoredTensor, replace_file};

/// Saves tensors, whose names are distinct, as GGUF.
pub fn save_gguf(path: &Path, metadata: &Metadata, tensors: &[(&str, StoredTensor)]) -> Result<(), Error> {
    replace_file(path, |out| {
        let table = tensors.iter().map(|(name, tensor)| (*name, tensor.dtype, &*tensor.shape));
        let mut writer = GgufWriter::new(out, metadata, table)?;
        tensors.iter().try_for_each(|(_, tensor)| writer.write_tensor(&tensor.data))?;
        writer.finish().map(drop)
    })
}

/// Saves tensors, whose names are distinct, as safetensors. That format has no quantised types.
pub fn save_safetensors(path: &Path, tensors: &[(&str, StoredTensor)]) -> Result<(), Error> {
    // The format allows no padding, so only the order can keep every tensor aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype.block_bytes()));
    replace_file(path, |out| {
        let (mut table, mut start) = (Map::new(), 0);
        for (name, StoredTensor { dtype, shape, data }) in &tensors {
            if dtype.is_quantised() {
                return Err(io::Error::other(format!("tensor {name} is {dtype}, which only GGUF can hold")));
            }
            if *name == METADATA {
                return Err(io::Error::other(format!("safetensors reserves the name {METADATA}")));
            }
            if shape.len() > MAX_RANK {
                return Err(io::Error::other(format!("tensor {name} exceeds {MAX_RANK} axes")));
            }
            let end = start + data.len();
            let row = json!({ "dtype": dtype.name(), "shape": shape, "data_offsets": [start, end] });
            table.insert((*name).into(), row);
            start = end;
        }
        let mut table = serde_json::to_vec(&table)?;
        table.resize(table.len().next_multiple_of(8), b' ');
        out.write_all(&(table.len() as u64).to_le_bytes())?;
        out.write_all(&table)?;
        tensors.iter().try_for_each(|(_, tensor)| out.write_all(&tensor.data))
    })
}
