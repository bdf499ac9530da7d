//! Sound files, damaged files and other things under a model's name.

mod gguf;
mod mutations;
mod replace;
mod safetensors;
mod shards;
mod text;
#[cfg(unix)]
mod truncation;

use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use kvern_files::Error;
use tempfile::TempDir;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";

/// A folder of files that lasts for one test.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Replaces the file, since an earlier one of this name may still be mapped.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        if path.exists() {
            fs::remove_file(&path).unwrap();
        }
        fs::write(&path, bytes).unwrap();
        path
    }

    /// A file that starts with `bytes` and goes on with zeros, which most file systems do not store.
    fn write_long(&self, name: &str, bytes: impl AsRef<[u8]>, len: u64) -> PathBuf {
        let path = self.write(name, bytes);
        fs::File::options().write(true).open(&path).unwrap().set_len(len).unwrap();
        path
    }
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Error>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
