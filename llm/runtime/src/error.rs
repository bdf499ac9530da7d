//! Why a model could not be loaded, or a request could not be answered.

use crate::EngineError;

/// A failure. After any but the last two, the runtime is still usable.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request is malformed, or past a limit. The text says how.
    #[error("{0}")]
    Invalid(String),
    /// A text is too long for its tokens to be worth counting.
    #[error("the prompt has {bytes} bytes, but a context of {context} tokens takes {limit} at most")]
    TextTooLong {
        /// Its length.
        bytes: usize,
        /// The tokens in the context.
        context: usize,
        /// The most bytes for that context.
        limit: usize,
    },
    /// Queries and their documents come to more than [`MAX_PAIR_BYTES`](crate::limits::MAX_PAIR_BYTES).
    #[error("the documents, each with its query, come to over {0} bytes; send fewer at once")]
    PairsTooLong(usize),
    /// One of the passages of a request is refused.
    #[error("input {}: {cause}", .index + 1)]
    Passage {
        /// Which, from 0.
        index: usize,
        /// Why.
        cause: Box<Self>,
    },
    /// A chat template does not compile, or fails on a conversation.
    #[error(transparent)]
    Chat(#[from] kvern_text::Error),
    /// The model's files lack what a request needs, or hold it in a broken form.
    #[error("{0}")]
    Model(String),
    /// The model, as it was loaded, does not do this kind of work.
    #[error("{0}")]
    Unsupported(&'static str),
    /// The engine refused a prompt, a setting or a grammar, or failed.
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// The runtime was dropped first.
    #[error("the model was unloaded before the answer was complete")]
    Unloaded,
    /// The worker thread could not start, or has panicked with this message.
    #[error("an internal failure: {0}")]
    Internal(String),
}

impl From<kvern_grammar::Error> for Error {
    fn from(error: kvern_grammar::Error) -> Self {
        Self::Engine(error.into())
    }
}
