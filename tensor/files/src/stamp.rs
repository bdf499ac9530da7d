//! Noticing that a mapped file was rewritten in place, which changes the mapping too.

use std::fs::Metadata;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::Error;
use crate::error::Fault;
use crate::truncation::Watched;

/// A file's identity, size and time of modification when it was mapped.
#[derive(Debug)]
pub struct FileStamp {
    path: PathBuf,
    metadata: Metadata,
    pub(crate) mapping: Watched,
}

impl FileStamp {
    pub(crate) fn new(path: &Path, metadata: Metadata, mapping: &[u8]) -> Self {
        let (path, addresses) =
            (path::absolute(path).unwrap_or_else(|_| path.to_owned()), mapping.as_ptr_range());
        Self { path, metadata, mapping: Watched::new(addresses.start.addr()..addresses.end.addr()) }
    }

    /// Its path, and its size and time of modification when it was mapped.
    pub fn version(&self) -> (&Path, u64, Option<SystemTime>) {
        (&self.path, self.metadata.len(), self.metadata.modified().ok())
    }

    /// Fails if the file has been written to since. Deleting it, or renaming another over it, leaves the
    /// mapping as it was. This costs one `stat`.
    pub fn check(&self) -> Result<(), Error> {
        let version = |file: &Metadata| (file.len(), file.modified().ok());
        let is_newer =
            |now: Metadata| is_same_file(&now, &self.metadata) && version(&now) != version(&self.metadata);
        if self.mapping.has_lost_pages() || self.path.metadata().is_ok_and(is_newer) {
            return Err(Fault::Overwritten.at(&self.path));
        }
        Ok(())
    }
}

/// Does some work that reads mapped files, on any threads, and fails if one is written to before that ends.
///
/// If one is truncated meanwhile, the work reads zeros where the process would otherwise be killed.
pub fn while_unchanged<T>(files: &[Arc<FileStamp>], work: impl FnOnce() -> T) -> Result<T, Error> {
    let check = || files.iter().try_for_each(|file| file.check());
    check()?;
    let result = {
        let _reading = Reading::start(files);
        work()
    };
    check().map(|()| result)
}

/// While it lasts, the mappings of these files survive truncation.
struct Reading<'a>(&'a [Arc<FileStamp>]);

impl<'a> Reading<'a> {
    fn start(files: &'a [Arc<FileStamp>]) -> Self {
        files.iter().for_each(|file| file.mapping.start_reading());
        Self(files)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|file| file.mapping.stop_reading());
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
