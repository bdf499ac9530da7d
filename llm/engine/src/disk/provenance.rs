//! Hashes that tell one program, and one model's files, from any other that may have used the same disk cache.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use blake3::{Hash, Hasher};
use kvern_files::FileStamp;

/// How many blocks of a file are read, at even distances.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 4096;

pub(super) fn of_program(program: &Path) -> io::Result<Hash> {
    Ok(Hasher::new().update_reader(File::open(program)?)?.finalize())
}

/// A model's fingerprint has its files' sizes and times of modification, which a copy can keep while its weights differ.
pub(super) fn of_weights(files: &[Arc<FileStamp>]) -> io::Result<Hash> {
    let mut paths = Vec::from_iter(files.iter().map(|file| file.version().0));
    paths.sort();
    let mut hasher = Hasher::new();
    paths.into_iter().try_for_each(|path| add_file(&mut hasher, path))?;
    Ok(hasher.finalize())
}

fn add_file(hasher: &mut Hasher, path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    // Every write changes this, and no program can set it back.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        hasher.update(&metadata.ctime().to_le_bytes()).update(&metadata.ctime_nsec().to_le_bytes());
    }
    // Some read-only images have one time for every file.
    for sample in 0..SAMPLES {
        file.seek(SeekFrom::Start(metadata.len() / SAMPLES * sample))?;
        hasher.update_reader((&file).take(SAMPLE_BYTES))?;
    }
    Ok(())
}
