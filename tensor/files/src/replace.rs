//! Writing a file aside and then renaming it, so that a failure leaves the old one whole.

use std::fs::{self, DirEntry, File};
use std::io::{self, BufWriter};
use std::path::Path;

use tempfile::TempPath;

use crate::Error;
use crate::error::Fault;

/// How the name of a file that is being written starts and ends. Its writer holds a lock on it.
const PREFIX: &str = ".kvern-";
const SUFFIX: &str = ".partial";

/// Writes a file aside, and renames it to `path`. A device or a pipe, which cannot be replaced, is written to.
///
/// What killed writers have left in the same folder is removed first.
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
        old => create_beside(path).and_then(|(file, aside)| {
            old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            // It stays open, and so locked, until it has its name.
            let file = fill(file)?;
            file.sync_all()?;
            fs::rename(&aside, path)
        }),
    };
    saved.map_err(|error| Fault::Write(error).at(path))
}

/// A new, locked file, and its path, which removes it when dropped.
fn create_beside(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // What cannot be removed does no harm to this write.
    fs::read_dir(folder).into_iter().flatten().flatten().for_each(|entry| _ = remove_if_abandoned(&entry));
    loop {
        let made = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, |path| File::create_new(path));
        let (file, aside) = made?.into_parts();
        // On a file system without locks, no file ever counts as abandoned.
        _ = file.lock();
        // Until it was locked, another writer could take it for abandoned.
        if aside.try_exists()? {
            return Ok((file, aside));
        }
    }
}

fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let is_partial =
        entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
    if is_partial && entry.file_type()?.is_file() {
        let file = File::open(entry.path())?;
        file.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}
