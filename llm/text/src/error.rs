//! Why a tokenizer or a chat template cannot be used.

use kvern_files::KeyError;

/// Why a tokenizer or a chat template cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A metadata key is missing or wrong.
    #[error("{0}")]
    Key(#[from] KeyError),
    /// The tokenizer needs something that is not implemented. The text names it.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A file that describes a tokenizer is damaged.
    #[error("{file} is not valid: {cause}")]
    File {
        /// The file's usual name.
        file: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// A chat template does not compile, or fails while it runs.
    #[error("the chat template failed: {0}")]
    Template(String),
    /// A chat template called `raise_exception` with this message.
    #[error("the chat template refuses this conversation: {0}")]
    Refused(String),
    /// The options of a chat do not fit each other or its messages. The text says how.
    #[error("{0}")]
    Options(String),
}

pub type Result<T> = std::result::Result<T, Error>;
