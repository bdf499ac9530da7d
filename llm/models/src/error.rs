//! Why a model cannot be opened.

use std::path::{Path, PathBuf};

use kvern_files::KeyError;

/// A model that cannot be opened. The message names the file or folder and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Kind>);

#[derive(Debug, thiserror::Error)]
enum Kind {
    #[error(transparent)]
    File(kvern_files::Error),
    #[error("{}: {fault}{}", path.display(), ollama_advice(path))]
    Model { path: PathBuf, fault: Fault },
}

impl From<kvern_files::Error> for Error {
    fn from(error: kvern_files::Error) -> Self {
        Self(Box::new(Kind::File(error)))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    File(#[from] kvern_files::Error),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Text(#[from] kvern_text::Error),
    /// A sound model that needs the feature named.
    #[error("the model uses {0}, which kvern does not support")]
    Unsupported(String),
    #[error("{0}")]
    Invalid(String),
}

impl Fault {
    pub(crate) fn at(self, path: &Path) -> Error {
        match self {
            Self::File(error) => error.into(),
            fault => Error(Box::new(Kind::Model { path: path.to_owned(), fault })),
        }
    }
}

/// Ollama names its files by their digest, and converts some models with keys and tensor names of its own.
fn ollama_advice(path: &Path) -> &'static str {
    let digest = path.file_name().and_then(|name| name.to_str()?.strip_prefix("sha256-"));
    if digest.is_some_and(|digest| digest.len() == 64) {
        "; this is a blob from Ollama's store, whose variant of GGUF can differ from the published one: try \
         the model's GGUF file from huggingface.co"
    } else {
        ""
    }
}

/// `Err(Fault::Unsupported)` with a formatted feature.
macro_rules! unsupported {
    ($($feature:tt)*) => {
        Err($crate::error::Fault::Unsupported(format!($($feature)*)))
    };
}

/// `Err(Fault::Invalid)` with a formatted cause.
macro_rules! invalid {
    ($($cause:tt)*) => {
        Err($crate::error::Fault::Invalid(format!($($cause)*)))
    };
}

pub(crate) use {invalid, unsupported};
