//! Streams tensors into a new GGUF file, changing their types on the way.

use std::io::{self, Write};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Mutex;
use std::{mem, panic, thread};

use kvern_files::{GgufWriter, Metadata, TensorEntry, TensorSource, replace_file};
use kvern_models::layer_of;
use kvern_quant::DType;

use crate::Error;
use crate::write_behind::while_syncing;

/// The version of ggml's block formats.
const QUANTIZATION_VERSION: u32 = 2;
/// About how many values a thread takes at a time. They stay in its cache.
const PIECE_LEN: usize = 1 << 14;

/// A tensor of the file to be written.
pub struct Planned<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its dimensions, in NumPy order.
    pub shape: &'a [usize],
    /// The type that it takes.
    pub dtype: DType,
    /// How much each column of each of its matrices counts.
    pub(crate) importance: Option<Vec<f32>>,
}

/// A file to be written, with every choice made and no weight read.
pub struct Rewrite<'a> {
    source: &'a dyn TensorSource,
    metadata: Metadata,
    tensors: Vec<Planned<'a>>,
}

impl Planned<'_> {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its data.
    pub fn bytes(&self) -> usize {
        self.len() / self.dtype.block_len() * self.dtype.block_bytes()
    }

    /// The importance of each of these elements.
    fn importance_of(&self, elements: Range<usize>) -> Option<Vec<f32>> {
        let (columns, &[.., rows, row_len]) = (self.importance.as_ref()?, self.shape) else { return None };
        let mut importance = Vec::with_capacity(elements.len());
        while importance.len() < elements.len() {
            let at = elements.start + importance.len();
            let rest = &columns[at / row_len / rows * row_len..][at % row_len..row_len];
            importance.extend_from_slice(&rest[..rest.len().min(elements.end - at)]);
        }
        Some(importance)
    }
}

impl<'a> Rewrite<'a> {
    pub(crate) fn new(
        source: &'a dyn TensorSource,
        mut metadata: Metadata,
        file_type: u32,
        mut tensors: Vec<Planned<'a>>,
    ) -> Self {
        metadata.insert("general.quantization_version", QUANTIZATION_VERSION);
        metadata.insert("general.file_type", file_type);
        for key in ["split.no", "split.count", "split.tensors.count"] {
            metadata.remove(key);
        }
        tensors.sort_by_key(|tensor| (layer_of(tensor.name), tensor.name));
        Self { source, metadata, tensors }
    }

    /// The tensors, in the file's order.
    pub fn tensors(&self) -> &[Planned<'a>] {
        &self.tensors
    }

    /// Writes the file aside, and renames it to `path`. `progress` is told how many more bytes of tensors
    /// are done, and may stop the work. After a failure, an old file at `path` is whole.
    pub fn write(
        &self,
        path: &Path,
        threads: usize,
        mut progress: impl FnMut(usize) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut cause = None;
        let replaced = replace_file(path, |out| {
            while_syncing(&out.get_ref().try_clone()?, || match self.stream(out, threads, &mut progress) {
                Ok(()) => Ok(()),
                Err(Error::Write(error)) => Err(error),
                Err(other) => Err(io::Error::other(cause.insert(other).to_string())),
            })
        });
        cause.map_or_else(|| Ok(replaced?), Err)
    }

    fn stream(
        &self,
        out: impl Write,
        threads: usize,
        mut progress: impl FnMut(usize) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let table = self.tensors.iter().map(|tensor| (tensor.name, tensor.dtype, tensor.shape));
        let mut writer = GgufWriter::new(out, &self.metadata, table)?;
        let (mut encoded, mut waiting) = (Vec::new(), None::<Vec<u8>>);
        let check_source = || self.source.files().iter().try_for_each(|file| file.check());
        for planned in &self.tensors {
            check_source()?;
            let source = self.source.tensor(planned.name).ok_or_else(|| unreadable(planned.name))?;
            encoded.resize(planned.bytes(), 0);
            let size = |dtype: DType| PIECE_LEN / dtype.block_len() * dtype.block_bytes();
            let pieces = source.data.chunks(size(source.dtype)).zip(encoded.chunks_mut(size(planned.dtype)));
            let write_previous = || waiting.iter().try_for_each(|data| Ok(writer.write_tensor(data)?));
            share(pieces.enumerate(), threads, write_previous, |(index, (from, to))| {
                recode(planned, index * PIECE_LEN, source.dtype, from, to)
            })?;
            source.data.release();
            if progress(encoded.len()).is_break() {
                return Err(Error::Stopped);
            }
            mem::swap(&mut encoded, waiting.get_or_insert_default());
        }
        check_source()?;
        waiting.iter().try_for_each(|data| writer.write_tensor(data))?;
        Ok(writer.finish().map(drop)?)
    }
}

/// The type that a model holds a tensor in.
pub(crate) fn held_type(entry: &TensorEntry) -> Result<DType, Error> {
    entry.dtype().ok_or_else(|| unreadable(&entry.name))
}

fn unreadable(name: &str) -> Error {
    Error::Tensor(name.into(), "has a type that kvern cannot read".into())
}

/// Gives the piece of a tensor from element `start` its new type.
fn recode(planned: &Planned, start: usize, held: DType, from: &[u8], to: &mut [u8]) -> Result<(), Error> {
    let values = held.decode_to_vec(from);
    if let Some(value) = planned.dtype.out_of_range(&values) {
        let why = if value.is_finite() { format!(", too much for {}", planned.dtype) } else { String::new() };
        return Err(Error::Tensor(planned.name.into(), format!("holds {value}{why}")));
    }
    if held == planned.dtype {
        to.copy_from_slice(from)
    } else {
        planned.dtype.quantise(&values, planned.importance_of(start..start + values.len()).as_deref(), to)
    }
    Ok(())
}

/// Shares `pieces` among threads. This one joins in after it has done `chore`.
fn share<T>(
    pieces: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    chore: impl FnOnce() -> Result<(), Error>,
    work: impl Fn(T) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let helpers = threads.min(pieces.len()).saturating_sub(1);
    let pieces = Mutex::new(pieces);
    let drain = || std::iter::from_fn(|| pieces.lock().ok()?.next()).try_for_each(&work);
    thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(drain)).collect();
        chore()?;
        drain()?;
        helpers
            .into_iter()
            .try_for_each(|helper| helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}
