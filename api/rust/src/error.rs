//! The one error type.

use std::fmt;

/// A result whose error is kvern's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause, and its [`kind`](Self::kind) is for programs.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, size, index or option of a call is wrong.
    Argument,
    /// A graph was built with a mistake, such as shapes that do not fit.
    Graph,
    /// A file cannot be found, downloaded, read or written, or holds something that kvern cannot use.
    File,
    /// A device is missing or has failed.
    Device,
    /// There is too little memory.
    Memory,
    /// A prompt has more tokens than the context holds.
    ContextExceeded,
    /// A result is NaN or infinite.
    NotFinite,
    /// A fault in kvern.
    Internal,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn argument(message: impl ToString) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn file(message: impl ToString) -> Self {
        Self::new(ErrorKind::File, message)
    }

    /// A method rather than a `From`, which would put an internal type in the interface.
    pub(crate) fn running(error: kvern_plan::Error) -> Self {
        use kvern_plan::Error::*;
        let kind = match error {
            Build(_) => ErrorKind::Graph,
            Weight { .. } | Call(_) => ErrorKind::Argument,
            BadNumber(_) => ErrorKind::NotFinite,
            Memory { .. } => ErrorKind::Memory,
            File(_) => ErrorKind::File,
            Device(_) => ErrorKind::Device,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}

impl From<kvern_graph::BuildError> for Error {
    fn from(error: kvern_graph::BuildError) -> Self {
        Self::new(ErrorKind::Graph, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Written to be read, since it is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.message, self.kind)
    }
}

impl std::error::Error for Error {}
