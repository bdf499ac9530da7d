//! Measures a model: its [`perplexity`] on a text, and its speed with [`bench`](mod@bench).
//! Makes GGUF files: [`convert`] and [`quantize`] plan a [`Rewrite`], which streams the tensors, and
//! [`imatrix`] measures which weights count most. Trains LoRA adapters: [`finetune`].
//!
//! This crate is internal to kvern and has no stable interface.

#![forbid(unsafe_code)]

pub mod bench;
pub mod convert;
pub mod finetune;
pub mod imatrix;
mod names;
pub mod perplexity;
pub mod quantize;
mod rewrite;
mod samples;
mod write_behind;

pub use rewrite::{Planned, Rewrite};
pub use samples::Samples;

/// Why a measurement failed, or a file was not made.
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
    /// A tensor, and what is wrong with it.
    #[error("tensor {} {}", .0.escape_debug(), .1)]
    Tensor(String, String),
    /// Tensors cannot be given this type.
    #[error("kvern cannot write {0} tensors")]
    Unwritable(kvern_quant::DType),
    /// A pattern for tensors' names, and what is wrong with it.
    #[error("the pattern {0:?} {1}")]
    Pattern(String, &'static str),
    /// A file, and why it is no importance matrix.
    #[error("cannot read the importance matrix {}: {}", .0.display(), .1)]
    Imatrix(std::path::PathBuf, String),
    /// How an importance matrix does not fit the model.
    #[error("the importance matrix is for another model: {0}")]
    OtherModel(String),
    /// Why training cannot start or go on.
    #[error("{0}")]
    Training(String),
    /// A model or an adapter cannot be used.
    #[error(transparent)]
    Model(#[from] kvern_models::Error),
    /// A step could not be built or run.
    #[error(transparent)]
    Step(#[from] kvern_plan::Error),
    /// The caller stopped the work.
    #[error("interrupted; nothing was written")]
    Stopped,
    /// The output could not be written.
    #[error(transparent)]
    Write(#[from] std::io::Error),
    /// A file could not be read or replaced.
    #[error(transparent)]
    File(#[from] kvern_files::Error),
    /// The model could not be run.
    #[error(transparent)]
    Engine(#[from] kvern_engine::Error),
}
