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

/// Writes a file aside, and renames it to `path`. A device or a pipe, which cannot be replaced, is written to.
pub fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), Error> {
    let fill = |file| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        Ok(out.into_inner()?)
    };
    let saved = match path.metadata().ok() {
        Some(old) if !old.is_file() => File::options().write(true).open(path).and_then(fill).map(drop),
        old => {
            let aside =
                path.with_file_name(format!(".kvern-{:016x}.partial", RandomState::new().hash_one(path)));
            let renamed = File::create_new(&aside).and_then(|file| {
                old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
                fill(file)?.sync_all()?;
                fs::rename(&aside, path)
            });
            // The first error is the one worth reporting.
            renamed.inspect_err(|_| drop(fs::remove_file(&aside)))
        }
    };
    saved.map_err(|error| Fault::Write(error).at(path))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::FileTypeExt;
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn a_pipe_is_written_to_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let reader = thread::spawn({
            let pipe = pipe.clone();
            || fs::read(pipe)
        });
        replace_file(&pipe, |out| out.write_all(b"text")).unwrap();
        assert!(pipe.metadata().unwrap().file_type().is_fifo());
        assert_eq!(reader.join().unwrap().unwrap(), b"text");
    }
}
