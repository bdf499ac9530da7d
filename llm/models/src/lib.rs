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

mod adapter;
mod architectures;
mod blocks;
mod bounds;
mod cache;
mod check;
mod config;
mod draft_head;
mod error;
mod files;
mod folder;
mod frequent;
mod import;
mod inputs;
mod keys;
mod legacy;
mod limits;
mod lora;
mod model;
mod network;
mod ngrams;
mod ollama;
mod overrides;
mod preflight;
mod prompts;
mod rope;
mod tensor;
#[cfg(feature = "testing")]
pub mod testing;
mod training;
mod vision;
mod weights;

pub use adapter::Adapter;
pub use cache::{CacheLayout, PoolLayout};
pub use config::{Config, MediaAttention, Pooling};
pub use draft_head::DraftHead;
pub use error::Error;
pub use files::ModelFiles;
pub use frequent::FrequentTokens;
pub use inputs::{DraftVocabulary, GraphCount, GraphInput};
pub use limits::{GraphLimits, Readout};
pub use lora::{Attached, LowRank, Matrix};
pub use model::Model;
pub use network::{Training, TrainingRun};
pub use ngrams::NgramHash;
pub use overrides::KeyOverride;
pub use preflight::Runnable;
pub use prompts::EmbeddingPrompt;
pub use rope::RopeOverrides;
pub use vision::{Layout, Markup, Patches, Projector, ProjectorFiles, Tile};
pub use weights::layer_of;
