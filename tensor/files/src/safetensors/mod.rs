//! Safetensors, Hugging Face's format: a length, a JSON table of that length, then tensor data.

mod json;

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;
use kvern_quant::DType;

use crate::error::{Fault, damaged, refuse_failed_download};
use crate::limits::MAX_TABLE_BYTES;
use crate::tensor::element_count;
use crate::text::decode_file;
use crate::{Bytes, Error, StoredTensor, TensorEntry, TensorSource, stays_inside};
pub(crate) use json::METADATA;
use json::{ByTensor, Index, Row};

/// The tensors of a safetensors file, or of the shards that an index lists.
#[derive(Clone, Debug, Default)]
pub struct Safetensors {
    tensors: IndexMap<String, TensorEntry>,
}

impl Index {
    fn read(path: &Path) -> Result<Self, Fault> {
        let index: Self =
            serde_json::from_str(&decode_file(path)?).map_err(|error| Fault::Damaged(error.to_string()))?;
        match index.weight_map.0.values().find(|name| !stays_inside(name)) {
            Some(name) => damaged!("the shard name {name:?} leads outside the folder"),
            None => Ok(index),
        }
    }

    fn shards(&self) -> BTreeSet<&str> {
        self.weight_map.0.values().map(String::as_str).collect()
    }
}

impl Safetensors {
    /// Maps one file and checks its structure.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Bytes::map(path).map_err(Fault::Io).and_then(|bytes| parse(&bytes)).map_err(|fault| fault.at(path))
    }

    /// Opens the shards that an index, such as `model.safetensors.index.json`, lists.
    pub fn open_index(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let index = Index::read(path).map_err(|fault| fault.at(path))?;
        let paths: Vec<_> = index.shards().iter().map(|name| path.with_file_name(name)).collect();
        if let Some(missing) = paths.iter().find(|shard| !shard.exists()) {
            return Err(Fault::Shard("this shard is in the index, but is missing".into()).at(missing));
        }

        let mut whole = Self::default();
        for shard in &paths {
            for (name, entry) in Self::open(shard)?.tensors {
                if let Some(twin) = whole.tensors.insert(name, entry) {
                    return Err(Fault::in_two_shards(&twin.name).at(shard));
                }
            }
        }
        if let Some((name, shard)) = index.weight_map.0.iter().find(|row| !whole.tensors.contains_key(row.0))
        {
            let cause = format!("tensor {} is missing, though the index lists it here", name.escape_debug());
            return Err(Fault::Shard(cause).at(&path.with_file_name(shard)));
        }
        Ok(whole)
    }

    /// The file names that an index lists, each once. None leads outside the index's folder.
    pub fn shard_names(index: impl AsRef<Path>) -> Result<Vec<String>, Error> {
        let path = index.as_ref();
        let index = Index::read(path).map_err(|fault| fault.at(path))?;
        Ok(index.shards().into_iter().map(str::to_owned).collect())
    }

    /// Every tensor, in the order of the data.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.tensors.values()
    }
}

impl TensorSource for Safetensors {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.tensors.get(name)?.stored()
    }
}

fn parse(bytes: &Bytes) -> Result<Safetensors, Fault> {
    let (mut rows, data_start) = read_table(bytes)?;
    rows.sort_by_key(|(_, row)| row.data_offsets);
    let mut end = 0;
    for (name, row) in &rows {
        end = check_row(row, end).map_err(|fault| fault.within("tensor", name))?;
    }
    let needs = data_start.saturating_add(end);
    if needs > bytes.len() {
        return Err(Fault::Truncated { part: "tensor data", has: bytes.len(), needs });
    }
    let entries = rows.into_iter().map(|(name, Row { dtype, shape, data_offsets: [start, end] })| {
        let data = bytes.slice(data_start + start..data_start + end);
        (name.clone(), TensorEntry { name, type_name: dtype, shape, data })
    });
    Ok(Safetensors { tensors: entries.collect() })
}

/// The named rows of the table, and where the data starts.
fn read_table(bytes: &[u8]) -> Result<(Vec<(String, Row)>, usize), Fault> {
    let truncated = |part, needs| Fault::Truncated { part, has: bytes.len(), needs };
    refuse_failed_download(bytes)?;
    let len = u64::from_le_bytes(*bytes.first_chunk().ok_or_else(|| truncated("header", 8))?);
    if len > MAX_TABLE_BYTES as u64 {
        return Err(Fault::Foreign(format!(
            "this is not a safetensors file: its table would take {len} bytes (the limit is {MAX_TABLE_BYTES})"
        )));
    }
    let data_start = 8 + len as usize;
    let json = bytes.get(8..data_start).ok_or_else(|| truncated("tensor table", data_start))?;
    let ByTensor(rows) = serde_json::from_slice(json)
        .map_err(|error| Fault::Damaged(format!("the tensor table is not valid: {error}")))?;
    Ok((rows.into_iter().collect(), data_start))
}

/// Checks a row and returns where its data ends. The format allows no gaps, so it must start at `free`.
fn check_row(row: &Row, free: usize) -> Result<usize, Fault> {
    let Row { dtype, shape, data_offsets: [start, end] } = row;
    if *start != free || end < start {
        return damaged!("its offsets are {start}..{end}, but must run upwards from {free}");
    }
    // The names of plain types are the same as ggml's. Types that kvern cannot decode are only listed.
    match DType::from_name(dtype) {
        Some(known) if known.is_quantised() => damaged!("{dtype} is not a safetensors type"),
        Some(known) if element_count(shape).and_then(|count| known.bytes_for(count)) != Some(end - start) => {
            damaged!("{} bytes do not hold {dtype} {shape:?}", end - start)
        }
        _ => Ok(*end),
    }
}
