//! Tensors, compute graphs, training and language models.
//!
//! # Language models
//!
//! A [`Model`] is loaded from a GGUF file, a safetensors folder or a hub name, and streams its answers. They can call
//! [`Tool`]s or follow a [`Grammar`], and many can be written [at once](Model::submit). An [`Embedder`] embeds and ranks.
//!
//! ```no_run
//! # #[cfg(feature = "llm")] {
//! use kvern::{GenerateOptions, Message, Model};
//!
//! let mut model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let question = Message::user("What is the capital of France?");
//! for piece in model.chat(&[question], &GenerateOptions::new())? {
//!     print!("{}", piece?);
//! }
//! # }
//! # Ok::<(), kvern::Error>(())
//! ```
//!
//! # Tensors
//!
//! A [`Builder`] makes a [`Graph`] from the ops of [`Tensor`]. A [`Session`] loads it on a [`Device`], with
//! values from [`Weights`], and runs it any number of times.
//!
//! ```
//! use kvern::{Builder, DType, Device, Inputs, Session, Weights};
//!
//! let g = Builder::new();
//! let x = g.input("x", DType::F32, (g.count("rows", 100), 2));
//! g.output("y", x.linear(g.weight("w", DType::F32, [3, 2])));
//!
//! let mut weights = Weights::new();
//! weights.insert("w", [3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0])?;
//!
//! let mut session = Session::new(&Device::new()?, g.finish()?, &weights)?;
//! session.run(&Inputs::new().count("rows", 1).values("x", &[3.0, 4.0]))?;
//! assert_eq!(session.output("y")?, [3.0, 4.0, 7.0]);
//! # Ok::<(), kvern::Error>(())
//! ```
//!
//! With `default-features = false, features = ["tensor"]`, the language-model crates are left out.

#![forbid(unsafe_code)]

#[cfg(not(feature = "tensor"))]
compile_error!("kvern needs the feature `tensor`, or `llm`, which includes it");

mod device;
mod error;
#[cfg(feature = "llm")]
mod language;
mod profile;
mod session;
mod weights;

pub use device::{Device, DeviceOptions};
pub use error::{Error, ErrorKind, Result};
pub use kvern_graph::{
    Activation, AdamW, BuildError, Builder, Count, Dim, Graph, MAX_RANK, Operand, Optimizer, PageMap,
    Pairing, Rotation, Scoring, Sgd, Shape, Sliding, Slot, Tensor,
};
pub use kvern_quant::DType;
// Only for the Python module, which has one class for every kind of model.
#[cfg(feature = "llm")]
#[doc(hidden)]
pub use language::Purpose;
#[cfg(feature = "llm")]
pub use language::{
    Answer, EmbedOptions, Embedder, Event, Finish, GenerateOptions, Grammar, Image, Logprobs, Message, Model,
    ModelOptions, Pooling, Prompt, Role, Segment, Tool, ToolCall, ToolChoice, TranscribeOptions, Transcriber,
    Transcript,
};
pub use profile::Profile;
pub use session::{Inputs, Session};
pub use weights::Weights;

/// Where kvern's messages go: to a callback, or while there is none to `tracing`, with the target `kvern`.
///
/// ```
/// use kvern::log::{self, Level};
///
/// log::set_callback(|level, text| {
///     if level <= Level::Warn {
///         eprintln!("kvern: {text}");
///     }
/// });
/// ```
pub mod log {
    pub use kvern_base::log::{Level, clear_callback, set_callback};
}

/// Replaces the process's panic hook with one that logs the message and a backtrace, or prints them if
/// nothing listens to the log. Unless this is called, kvern leaves the hook alone.
pub fn report_failures() {
    kvern_base::failure::install_hook();
}

#[cfg(all(doctest, feature = "llm"))]
#[doc = include_str!("../../../docs/library.md")]
mod manual {}
