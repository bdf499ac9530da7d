//! Why a file cannot be read or written.

use std::io;
use std::path::{Path, PathBuf};

use crate::KeyError;

/// A file that cannot be read or written. The message names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct Error {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    #[error("cannot write it: {0}")]
    Write(io::Error),
    /// The file is something other than it claims to be; the text says what, and what to do.
    #[error("{0}")]
    Foreign(String),
    #[error(
        "the file is truncated in its {part}: it has {has} bytes and needs at least {needs}; download it again"
    )]
    Truncated { part: &'static str, has: usize, needs: usize },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error(
        "the file was overwritten while in use; load it again, and next time rename a new file into place"
    )]
    Overwritten,
    #[error("{0}")]
    Shard(String),
    #[error("{0}")]
    Key(#[from] KeyError),
}

impl Fault {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error { path: path.to_owned(), fault: self }
    }

    /// Says which key or tensor the damage was found in.
    pub(crate) fn within(self, kind: &str, name: &str) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!("{kind} {}: {cause}", name.escape_debug())),
            other => other,
        }
    }

    pub(crate) fn in_two_shards(tensor: &str) -> Self {
        Self::Shard(format!("tensor {} is also in an earlier shard", tensor.escape_debug()))
    }
}

/// Refuses what a failed download leaves in a file's place, saying which it is and what to do.
pub(crate) fn refuse_failed_download(bytes: &[u8]) -> Result<(), Fault> {
    let start = bytes[..bytes.len().min(256)].to_ascii_lowercase();
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let cause = if bytes.is_empty() {
        "the file is empty; download it again"
    } else if start.starts_with(&[0; 32]) {
        "the file starts with zeros, as an unfinished download can; download it again"
    } else if start.starts_with(b"version https://git-lfs") {
        "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
    } else if ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| start.starts_with(tag.as_bytes())) {
        "this is a web page; download the file itself (on huggingface.co, the link with /resolve/ in place \
         of /blob/)"
    } else {
        return Ok(());
    };
    Err(Fault::Foreign(cause.into()))
}

/// `Err(Fault::Damaged)` with a formatted cause.
macro_rules! damaged {
    ($($cause:tt)*) => {
        Err($crate::error::Fault::Damaged(format!($($cause)*)))
    };
}
pub(crate) use damaged;
