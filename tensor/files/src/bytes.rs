//! Shared, read-only bytes: part of a mapped file, or a vector.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use memmap2::Mmap;

use crate::FileStamp;

enum Storage {
    Mapped(Mmap, Arc<FileStamp>),
    Owned(Vec<u8>),
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Mapped(_, stamp) = self {
            stamp.mapping.unmap();
        }
    }
}

/// A view of bytes that is cheap to clone and to slice. It promises no alignment.
///
/// ```
/// let bytes = kvern_files::Bytes::from(vec![1, 2, 3, 4]);
/// assert_eq!(*bytes.slice(1..4).slice(1..3), [3, 4]);
/// ```
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a whole file.
    pub(crate) fn map(path: &Path) -> io::Result<Self> {
        // Asked first, because opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        // SAFETY: the mapping is read-only, and kvern replaces files by renaming, never in place. Like every
        // program that maps its input, it relies on other programs not rewriting a file that is in use.
        let mapping = unsafe { Mmap::map(&file)? };
        let stamp = Arc::new(FileStamp::new(path, metadata, &mapping));
        Ok(Self { range: 0..mapping.len(), storage: Arc::new(Storage::Mapped(mapping, stamp)) })
    }

    /// The file that these bytes are mapped from, if any.
    pub fn file(&self) -> Option<&Arc<FileStamp>> {
        match &*self.storage {
            Storage::Mapped(_, stamp) => Some(stamp),
            Storage::Owned(_) => None,
        }
    }

    /// A view of part of these bytes.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Bytes {
        let start = self.range.start + range.start;
        Self { storage: self.storage.clone(), range: start..start + self[range].len() }
    }

    /// Drops this range's file pages from the resident set. They are read again if they are used again.
    ///
    /// Does nothing for a vector, or on Windows.
    pub fn release(&self) {
        self.release_within(0);
    }

    /// Also drops the pages this many bytes to either side, since a fault maps its neighbours too.
    pub fn release_within(&self, _margin: usize) {
        #[cfg(unix)]
        if let Storage::Mapped(mapping, _) = &*self.storage
            && !self.is_empty()
        {
            let (start, end) =
                (self.range.start.saturating_sub(_margin), mapping.len().min(self.range.end + _margin));
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // It is only advice, and its failure is not logged: packing calls this while it holds a device.
            // SAFETY: a read-only file mapping has no private changes to lose, so its contents stay the same.
            _ = unsafe { mapping.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(mapping, _) => &mapping[self.range.clone()],
            Storage::Owned(vector) => &vector[self.range.clone()],
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(vector: Vec<u8>) -> Self {
        Self { range: 0..vector.len(), storage: Arc::new(Storage::Owned(vector)) }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} bytes]", self.len())
    }
}
