//! Saving named tensors. A file is written aside and then renamed, so a failure leaves the old one whole.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::{Map, json};

use crate::error::Fault;
use crate::{Error, GgufWriter, Metadata, StoredTensor};

/// Saves tensors, whose names are distinct, as GGUF.
pub fn save_gguf(path: &Path, metadata: &Metadata, tensors: &[(&str, StoredTensor)]) -> Result<(), Error> {
    replace(path, |out| {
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
    replace(path, |out| {
        let (mut table, mut start) = (Map::new(), 0);
        for (name, StoredTensor { dtype, shape, data }) in &tensors {
            if dtype.is_quantised() {
                return Err(io::Error::other(format!("tensor {name} is {dtype}, which only GGUF can hold")));
            }
            if *name == "__metadata__" {
                return Err(io::Error::other("safetensors reserves the name __metadata__"));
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

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<(), Error> {
    let aside = path.with_file_name(format!(".kvern-{:016x}.partial", RandomState::new().hash_one(path)));
    let saved = File::create_new(&aside).and_then(|file| {
        if let Ok(old) = path.metadata() {
            file.set_permissions(old.permissions())?;
        }
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        out.into_inner()?.sync_all()?;
        fs::rename(&aside, path)
    });
    saved.map_err(|error| {
        // The first error is the one worth reporting.
        drop(fs::remove_file(&aside));
        Fault::Write(error).at(path)
    })
}
