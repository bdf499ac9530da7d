//! Parsing and checking one GGUF file.

use indexmap::IndexMap;
use kvern_base::log;

use super::cursor::Cursor;
use super::types::TensorType;
use super::{Gguf, MAGIC, alignment, values};
use crate::error::{Fault, damaged, refuse_failed_download};
use crate::limits::{MAX_KEYS, MAX_NAME_BYTES, MAX_RANK, MAX_TENSORS};
use crate::tensor::element_count;
use crate::{Bytes, Metadata, TensorEntry};

/// A row of the tensor table, before its place in the file is checked.
struct Row {
    name: String,
    kind: TensorType,
    shape: Vec<usize>,
    offset: usize,
    size: usize,
}

/// All that precedes the tensor data.
struct Header {
    version: u32,
    metadata: Metadata,
    rows: Vec<Row>,
    alignment: usize,
    len: usize,
}

impl Row {
    fn with_data(self, data: Bytes) -> TensorEntry {
        TensorEntry { name: self.name, type_name: self.kind.name.into(), shape: self.shape, data }
    }
}

pub(super) fn parse(bytes: &Bytes) -> Result<Gguf, Fault> {
    let Header { version, metadata, rows, alignment, len } = read_header(bytes)?;
    let data_start = len.next_multiple_of(alignment);
    check_layout(&rows, alignment, data_start, bytes.len())?;
    bytes.slice(0..len).release();

    let mut tensors = IndexMap::with_capacity(rows.len());
    for row in rows {
        let data = bytes.slice(data_start + row.offset..data_start + row.offset + row.size);
        if let Some(twin) = tensors.insert(row.name.clone(), row.with_data(data)) {
            return damaged!("duplicate tensor {}", twin.name.escape_debug());
        }
    }
    Ok(Gguf { version, metadata, tensors })
}

pub(super) fn parse_header(start: &[u8]) -> Result<(Metadata, Vec<TensorEntry>), Fault> {
    let Header { metadata, rows, .. } = read_header(start)?;
    Ok((metadata, rows.into_iter().map(|row| row.with_data(Vec::new().into())).collect()))
}

fn read_header(bytes: &[u8]) -> Result<Header, Fault> {
    check_magic(bytes)?;
    let mut cursor = Cursor::new(bytes);
    cursor.take(MAGIC.len())?;
    let version = check_version(cursor.u32()?)?;
    let tensor_count = cursor.count("tensor count", MAX_TENSORS)?;
    let key_count = cursor.count("key count", MAX_KEYS)?;

    cursor.part = "metadata";
    let metadata = read_metadata(&mut cursor, key_count)?;
    let alignment = alignment(&metadata)?;

    cursor.part = "tensor table";
    let rows = (0..tensor_count).map(|_| read_row(&mut cursor)).collect::<Result<_, _>>()?;
    Ok(Header { version, metadata, rows, alignment, len: cursor.position })
}

fn check_magic(bytes: &[u8]) -> Result<(), Fault> {
    refuse_failed_download(bytes)?;
    let magic = &bytes[..bytes.len().min(MAGIC.len())];
    let cause = match magic {
        _ if MAGIC.starts_with(magic) => return Ok(()),
        b"lmgg" | b"fmgg" | b"tjgg" | b"algg" => {
            "this is a pre-GGUF file (GGML, GGMF or GGJT); download a GGUF version of the model".into()
        }
        b"PK\x03\x04" => "this is a zip archive or a PyTorch checkpoint; use GGUF or safetensors".into(),
        _ if bytes.get(8..10) == Some(b"{\"") => "this is a safetensors file; give its folder instead".into(),
        _ => format!("this is not a GGUF file: its magic number is \"{}\"", magic.escape_ascii()),
    };
    Err(Fault::Foreign(cause))
}

fn check_version(version: u32) -> Result<u32, Fault> {
    let cause = match version {
        2 | 3 => return Ok(version),
        1 => "GGUF version 1 is obsolete; download a newer conversion of the model".into(),
        _ if (1..=3).contains(&version.swap_bytes()) => {
            "this GGUF file is big-endian; download the little-endian one".into()
        }
        _ => format!("GGUF version {version} is unknown; kvern reads versions 2 and 3"),
    };
    Err(Fault::Foreign(cause))
}

fn read_metadata(cursor: &mut Cursor, count: usize) -> Result<Metadata, Fault> {
    let mut metadata = Metadata::default();
    for index in 0..count {
        let key = cursor.string(MAX_NAME_BYTES).map_err(|fault| fault.within("key", &index.to_string()))?;
        let value = values::read_value(cursor).map_err(|fault| fault.within("key", &key))?;
        if std::mem::take(&mut cursor.replaced_text) {
            log::warn!("the key {} holds bytes that are not UTF-8, read as U+FFFD", key.escape_debug());
        }
        if metadata.insert(&*key, value).is_some() {
            return damaged!("duplicate key {}", key.escape_debug());
        }
    }
    Ok(metadata)
}

fn read_row(cursor: &mut Cursor) -> Result<Row, Fault> {
    let name = cursor.string(MAX_NAME_BYTES)?;
    read_named_row(cursor, &name).map_err(|fault| fault.within("tensor", &name))
}

fn read_named_row(cursor: &mut Cursor, name: &str) -> Result<Row, Fault> {
    let rank = cursor.u32()? as usize;
    if rank > MAX_RANK {
        return damaged!("it has {rank} dimensions (the limit is {MAX_RANK})");
    }
    let mut shape =
        (0..rank).map(|_| cursor.count("dimension", usize::MAX)).collect::<Result<Vec<_>, _>>()?;
    shape.reverse();
    let kind = TensorType::from_id(cursor.u32()?)?;
    let offset = cursor.count("offset", usize::MAX)?;

    let row_len = shape.last().copied().unwrap_or(1);
    if !row_len.is_multiple_of(kind.block_len) {
        return damaged!("rows of {row_len} are not whole {} blocks of {}", kind.name, kind.block_len);
    }
    match element_count(&shape).and_then(|count| (count / kind.block_len).checked_mul(kind.block_bytes)) {
        Some(size) => Ok(Row { name: name.to_owned(), kind, shape, offset, size }),
        None => damaged!("an absurd shape of {shape:?}"),
    }
}

/// Checks that tensors are aligned, apart from each other and inside the file.
fn check_layout(rows: &[Row], alignment: usize, data_start: usize, file_len: usize) -> Result<(), Fault> {
    let mut rows: Vec<&Row> = rows.iter().collect();
    rows.sort_by_key(|row| (row.offset, row.size));
    // The size of a file with no gaps. A tensor beyond it has a wrong offset; one within it was cut off.
    let packed_len = rows.iter().fold(data_start, |len, row| {
        len.checked_next_multiple_of(alignment).unwrap_or(usize::MAX).saturating_add(row.size)
    });
    let mut previous: Option<&Row> = None;
    for row in rows {
        let (name, offset) = (row.name.escape_debug(), row.offset);
        let end = data_start.saturating_add(offset).saturating_add(row.size);
        if !offset.is_multiple_of(alignment) {
            return damaged!(
                "tensor {name}: its offset {offset} is misaligned (not a multiple of {alignment})"
            );
        }
        if end > file_len && packed_len > file_len {
            return Err(Fault::Truncated { part: "tensor data", has: file_len, needs: packed_len });
        }
        if end > file_len {
            return damaged!("tensor {name}: its offset {offset} puts it past the end of {file_len} bytes");
        }
        if let Some(previous) = previous.replace(row)
            && previous.offset + previous.size > offset
        {
            return damaged!("tensor {name}: its data overlaps that of {}", previous.name.escape_debug());
        }
    }
    Ok(())
}
