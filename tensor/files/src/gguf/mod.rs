//! GGUF, ggml's file format: a header, metadata, a tensor table, then aligned tensor data.
//!
//! GGUF lists dimensions fastest first. This module alone reverses them, to and from NumPy order.

mod cursor;
mod parse;
mod shards;
mod types;
mod values;
mod write;

use std::path::Path;

use indexmap::IndexMap;

use crate::error::Fault;
use crate::{Bytes, Error, Metadata, StoredTensor, TensorEntry, TensorSource};
pub use shards::ShardName;
pub use write::GgufWriter;

const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: usize = 32;

/// A GGUF model of version 2 or 3, in one file or in shards.
#[derive(Clone, Debug)]
pub struct Gguf {
    version: u32,
    metadata: Metadata,
    tensors: IndexMap<String, TensorEntry>,
}

impl Gguf {
    /// Maps a file and checks its structure. Given any shard of a set, it opens them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        shards::complete(path, Self::open_one(path)?)
    }

    /// The keys, and the tensors without their data, from the `start` of a file that errors call `path`.
    /// `None` means that they go on past it.
    pub fn read_header(path: &Path, start: &[u8]) -> Result<Option<(Metadata, Vec<TensorEntry>)>, Error> {
        match parse::parse_header(start) {
            Err(Fault::Truncated { .. }) => Ok(None),
            header => header.map(Some).map_err(|fault| fault.at(path)),
        }
    }

    fn open_one(path: &Path) -> Result<Self, Error> {
        let bytes = Bytes::map(path).map_err(Fault::Io);
        bytes.and_then(|bytes| parse::parse(&bytes)).map_err(|fault| fault.at(path))
    }

    /// The version of the format.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The keys and values; in a set of shards, those of the first.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Every tensor, in the order of the table.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.tensors.values()
    }

    /// The metadata and the tensors, without copying either.
    pub fn into_parts(self) -> (Metadata, Vec<TensorEntry>) {
        (self.metadata, self.tensors.into_values().collect())
    }
}

impl TensorSource for Gguf {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.tensors.get(name)?.stored()
    }
}

/// The boundary that tensor data starts on.
fn alignment(metadata: &Metadata) -> Result<usize, crate::KeyError> {
    const KEY: &str = "general.alignment";
    match metadata.get::<u32>(KEY)? {
        None => Ok(DEFAULT_ALIGNMENT),
        Some(alignment) if alignment.is_power_of_two() => Ok(alignment as usize),
        Some(_) => Err(metadata.invalid(KEY, "a power of two")),
    }
}
