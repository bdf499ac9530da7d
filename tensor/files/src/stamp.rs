//! Noticing that a mapped file was rewritten in place, which changes the mapping too.

use std::fs::Metadata;
use std::path::{self, Path, PathBuf};

use crate::Error;
use crate::error::Fault;

/// A file's identity, size and time of modification when it was mapped.
#[derive(Debug)]
pub struct FileStamp {
    path: PathBuf,
    metadata: Metadata,
}

impl FileStamp {
    pub(crate) fn new(path: &Path, metadata: Metadata) -> Self {
        Self { path: path::absolute(path).unwrap_or_else(|_| path.to_owned()), metadata }
    }

    /// Fails if the file has been written to since. Deleting it, or renaming another over it, leaves the
    /// mapping as it was. This costs one `stat`.
    pub fn check(&self) -> Result<(), Error> {
        let version = |file: &Metadata| (file.len(), file.modified().ok());
        match self.path.metadata() {
            Ok(now) if is_same_file(&now, &self.metadata) && version(&now) != version(&self.metadata) => {
                Err(Fault::Overwritten.at(&self.path))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(unix)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}
