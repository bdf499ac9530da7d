//! One repository's place in the cache, laid out as Python's `huggingface_hub` does, so the two share files.
//!
//! ```text
//! models--OWNER--NAME/blobs/DIGEST             a file's contents
//! models--OWNER--NAME/snapshots/COMMIT/PATH    a link to a blob
//! models--OWNER--NAME/refs/main                the current commit
//! .locks/models--OWNER--NAME/DIGEST.lock       held while that blob is downloaded
//! ```

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kvern_base::log;

use crate::client::{Listing, RemoteFile};
use crate::error::Fault;
use crate::name::is_digest;

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The names of all that have a folder.
    pub fn repositories(root: &Path) -> Vec<String> {
        let name = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_prefix("models--")?.replace("--", "/"))
        };
        root.read_dir().into_iter().flatten().flatten().filter_map(name).collect()
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(file.digest())
    }

    /// Where a blob grows while it is downloaded.
    pub fn partial(&self, file: &RemoteFile) -> PathBuf {
        self.blob(file).with_extension("incomplete")
    }

    /// The bytes of a file that are yet to be downloaded.
    pub fn missing_bytes(&self, commit: &str, file: &RemoteFile) -> u64 {
        if is_complete(&self.snapshot(commit).join(&file.path), file) {
            return 0;
        }
        if !is_digest(file.digest()) {
            return file.size;
        }
        if is_complete(&self.blob(file), file) {
            return 0;
        }
        file.size.saturating_sub(self.partial(file).metadata().map_or(0, |partial| partial.len()))
    }

    /// Fails if the disk cannot take `needed` more bytes.
    pub fn check_space(&self, needed: u64) -> Result<(), Fault> {
        let blobs = self.folder.join("blobs");
        let disk = blobs.ancestors().find_map(|folder| fs4::statvfs(folder).ok());
        // Some network file systems report no size at all.
        match disk.filter(|disk| disk.total_space() > 0).map(|disk| disk.available_space()) {
            Some(free) if free < needed => Err(Fault::NoSpace { path: self.folder.clone(), needed, free }),
            _ => Ok(()),
        }
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join("main")
    }

    fn current_commit(&self) -> Option<String> {
        Some(fs::read_to_string(self.reference()).ok()?.trim().to_owned()).filter(|commit| is_digest(commit))
    }

    /// The snapshot that was last used, and the paths of the files in it.
    pub fn current(&self) -> Option<(PathBuf, Vec<String>)> {
        let snapshot = self.snapshot(&self.current_commit()?);
        let files = files_under(&snapshot).ok()?;
        Some((snapshot, files))
    }

    /// Records the commit for offline use, and carries over the files that it left unchanged.
    pub fn make_current(&self, Listing { commit, files }: &Listing) -> Result<(), Fault> {
        if self.current_commit().as_ref() == Some(commit) {
            return Ok(());
        }
        for file in files.iter().filter(|file| is_digest(file.digest())) {
            if is_complete(&self.blob(file), file)
                && !is_complete(&self.snapshot(commit).join(&file.path), file)
            {
                self.link(commit, file)?;
            }
        }
        let _lock = self.lock("main", "the cache")?;
        let (reference, aside) = (self.reference(), self.locks.join("main.incomplete"));
        create_parent(&reference)
            .and_then(|()| fs::write(&aside, commit))
            .and_then(|()| fs::rename(&aside, &reference))
            .map_err(Fault::disk(&reference))
    }

    /// Makes a complete blob appear in a snapshot.
    pub fn link(&self, commit: &str, file: &RemoteFile) -> Result<(), Fault> {
        let path = self.snapshot(commit).join(&file.path);
        let link = || {
            create_parent(&path)?;
            // Relative, so that the cache can be moved. Windows allows few users symbolic links.
            #[cfg(unix)]
            let made = {
                let up = "../".repeat(2 + file.path.matches('/').count());
                std::os::unix::fs::symlink(format!("{up}blobs/{}", file.digest()), &path)
            };
            #[cfg(not(unix))]
            let made = fs::hard_link(self.blob(file), &path);
            made
        };
        match link() {
            _ if is_complete(&path, file) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs::remove_file(&path).and_then(|()| link())
            }
            // FAT and some shared folders have no links, so the snapshot holds the file itself.
            _ => fs::rename(self.blob(file), &path),
        }
        .map_err(Fault::disk(&path))
    }

    /// Deletes these files of the current snapshot from every snapshot, and the blobs that nothing else links to. If that
    /// leaves no file, the whole folder goes.
    pub fn remove(&self, files: &HashSet<PathBuf>) -> Result<(), Fault> {
        let (current, _) = self.current().ok_or(Fault::NotDownloaded)?;
        let snapshots = self.folder.join("snapshots");
        let is_doomed =
            |link: &String| link.split_once('/').is_some_and(|(_, file)| files.contains(&current.join(file)));
        let links = files_under(&snapshots).map_err(Fault::disk(&snapshots))?;
        let (doomed, kept): (Vec<_>, Vec<_>) = links.into_iter().partition(is_doomed);
        if kept.is_empty() {
            return fs::remove_dir_all(&self.folder).map_err(Fault::disk(&self.folder));
        }
        let stamps = |links: &[String]| {
            HashSet::<_>::from_iter(links.iter().flat_map(|link| stamp(&snapshots.join(link))))
        };
        let freed = &stamps(&doomed) - &stamps(&kept);
        let blobs =
            self.folder.join("blobs").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let blobs = blobs.filter(|blob| stamp(blob).is_ok_and(|stamp| freed.contains(&stamp)));
        let mut paths = doomed.iter().map(|link| snapshots.join(link)).chain(blobs);
        paths.try_for_each(|path| fs::remove_file(&path).map_err(Fault::disk(&path)))
    }

    /// Waits until no other process holds the lock `name`. Dropping the file releases it.
    pub fn lock(&self, name: &str, what: &str) -> Result<File, Fault> {
        let path = self.locks.join(format!("{name}.lock"));
        let acquire = || {
            create_parent(&path)?;
            let file = File::options().append(true).read(true).create(true).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    log::warn!("waiting for another process, which is writing {what}");
                    file.lock()?;
                }
                locked => locked?,
            }
            Ok(file)
        };
        acquire().map_err(Fault::disk(&path))
    }
}

/// Files are renamed into place only once verified, so one of the right size is the right one.
pub(crate) fn is_complete(path: &Path, file: &RemoteFile) -> bool {
    path.metadata().is_ok_and(|found| found.len() == file.size)
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// A blob has this in common with its links, whether those are symbolic or hard.
fn stamp(path: &Path) -> io::Result<(u64, SystemTime)> {
    let metadata = path.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

/// The paths of all files within a folder, with slashes.
pub(crate) fn files_under(folder: &Path) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    list_files(folder, "", &mut files).map(|()| files)
}

fn list_files(folder: &Path, prefix: &str, files: &mut Vec<String>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            list_files(&entry.path(), &format!("{name}/"), files)?;
        } else if entry.path().is_file() {
            files.push(name);
        }
    }
    Ok(())
}
