//! Finding, downloading and describing models.
//!
//! A [`Hub`] turns a path or a hub name into a local path. A [`Checkpoint`] is what that path holds, in
//! GGUF's terms, whether or not it can run. A [`Model`] is a checkpoint that has passed every check, and
//! builds its own graph. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_models::{GraphLimits, Model, testing::TinyModel};
//!
//! let folder = tempfile::tempdir()?;
//! let model = Model::open(TinyModel::default().write_in(folder.path()))?;
//! let graph = model.graph(&GraphLimits::ONE_PAGE)?;
//! assert_eq!(graph.outputs()[0].0, "logits");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod architectures;
mod checkpoint;
mod config;
mod decoder;
mod error;
mod hub;
mod import;
mod keys;
mod model;
mod ollama;
mod preflight;
mod rope;
mod snapshot;
#[cfg(feature = "testing")]
pub mod testing;
mod weights;

pub use checkpoint::Checkpoint;
pub use config::{CacheSizes, Config, Pooling};
pub use decoder::{GraphLimits, Readout};
pub use error::Error;
pub use hub::{Hub, LocateError, Progress, Source};
pub use model::Model;
pub use rope::RopeOverrides;
pub use weights::layer_of;
