//! Why a model cannot be found or downloaded.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

/// What messages call the list of files.
pub(crate) const LISTING: &str = "the list of files";

/// A model that cannot be found or downloaded. The message repeats its name and gives the cause.
#[derive(Debug, thiserror::Error)]
#[error("{name}: {fault}")]
pub struct LocateError {
    name: String,
    fault: Box<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("no such file or folder")]
    NoSuchPath,
    #[error(
        "no such file or folder. A hub name is owner/name, and kvern downloads nothing from Ollama's library"
    )]
    NoOwner,
    #[error("no such file or folder, and {0}")]
    NorOnHub(Box<Fault>),
    #[error("a hub name is owner/name or owner/name:TAG")]
    BadName,
    #[error("there is no home folder for the cache; set HF_HOME")]
    NoCache,
    #[error("in offline mode (HF_HUB_OFFLINE or an option) only the cache was searched: {0}")]
    Offline(Box<Fault>),
    #[error("the model is not there")]
    NotCached,
    #[error("no downloaded model has that name; kvern list shows them")]
    NotDownloaded,
    #[error("it is in Ollama's store, which kvern only reads; ollama rm deletes it")]
    OfOllama,
    #[error("{0}")]
    Modelfile(String),
    #[error("the model is there, but not all of it: {0} is missing")]
    PartlyCached(String),
    #[error("the hub has no such repository; if it is private, set HF_TOKEN")]
    NoRepository,
    #[error("the repository is gated: accept its terms at {0}, and set HF_TOKEN to that account's token")]
    Gated(String),
    #[error("the hub refused the request for {what} with status {status}; check the name and HF_TOKEN")]
    Refused { what: String, status: u16 },
    #[error("the repository has no {0}")]
    Lacks(String),
    /// The user must pick among the files that the text lists.
    #[error("{0}")]
    Choice(String),
    #[error("cannot reach {endpoint}: {cause}")]
    Unreachable { endpoint: String, cause: String },
    /// Trouble that may pass.
    #[error("cannot get {what} from {endpoint}: {cause}")]
    Network { what: String, endpoint: String, cause: String, retry_after: Option<Duration> },
    #[error("the hub's answer is not valid: {0}")]
    BadAnswer(String),
    #[error("the download of {file} is corrupt: {cause}; nothing was kept")]
    Corrupt { file: String, cause: String },
    #[error("cannot write {}: {error}", path.display())]
    Disk { path: PathBuf, error: io::Error },
    #[error("the download needs {} MiB, but the disk of {} has {} MiB free; make room, or set HF_HUB_CACHE", needed.div_ceil(1 << 20), path.display(), free >> 20)]
    NoSpace { path: PathBuf, needed: u64, free: u64 },
    /// Why the model would not run.
    #[error("{0}; its weights were not downloaded")]
    Unrunnable(String),
    #[error(transparent)]
    File(#[from] kvern_files::Error),
}

impl Fault {
    pub fn about(self, name: impl fmt::Display) -> LocateError {
        LocateError { name: name.to_string(), fault: Box::new(self) }
    }

    /// While nothing shows that the repository exists, the name may be a mistyped path.
    pub fn after_looking_for_a_path(self) -> Self {
        match &self {
            Self::Refused { what, .. } | Self::Network { what, .. } if what != LISTING => self,
            Self::NoRepository
            | Self::Offline(_)
            | Self::Unreachable { .. }
            | Self::Refused { .. }
            | Self::Network { .. } => Self::NorOnHub(Box::new(self)),
            _ => self,
        }
    }

    /// For `map_err`, on an operation that writes `path`.
    pub fn disk(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Disk { path: path.to_owned(), error }
    }
}
