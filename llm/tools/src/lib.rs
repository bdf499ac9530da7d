//! Measures a model: its [`perplexity`] on a text, and its speed with [`bench`](mod@bench).
//!
//! This crate is internal to kvern and has no stable interface.

#![forbid(unsafe_code)]

pub mod bench;
pub mod perplexity;
mod samples;

pub use samples::Samples;

/// Why a measurement failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text does not fill one chunk.
    #[error("the text has {tokens} tokens, too few to fill a context of {context}")]
    ShortText {
        /// The text's length.
        tokens: usize,
        /// A chunk's length.
        context: usize,
    },
    /// A chunk would leave too little to score.
    #[error("a context of {context} is too short to score: it must be at least {least}")]
    ShortContext {
        /// A chunk's length.
        context: usize,
        /// The shortest allowed.
        least: usize,
    },
    /// The two models' logits cannot be compared.
    #[error("the model's vocabulary has {model} tokens, but the reference's has {reference}")]
    Vocabularies {
        /// The size of the model's.
        model: usize,
        /// The size of the reference's.
        reference: usize,
    },
    /// The model could not be run.
    #[error(transparent)]
    Engine(#[from] kvern_engine::Error),
}
