//! Opening models, and building their graphs.
//!
//! [`ModelFiles`] is what a path holds, in GGUF's terms, whether or not it can run. A [`Model`] has passed every
//! check, and builds its own graph. This crate is internal to kvern and has no stable interface.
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
mod cache;
mod config;
mod decoder;
mod error;
mod files;
mod import;
mod keys;
mod model;
mod ollama;
mod preflight;
mod rope;
#[cfg(feature = "testing")]
pub mod testing;
mod weights;

pub use cache::{CacheLayout, PoolLayout};
pub use config::{Config, Pooling};
pub use decoder::{GraphLimits, Readout};
pub use error::Error;
pub use files::ModelFiles;
pub use model::Model;
pub use preflight::Runnable;
pub use rope::RopeOverrides;
pub use weights::layer_of;
