//! Finding, listing and deleting models: at a path, on the Hugging Face hub and in its cache, and in Ollama's store.
//!
//! A [`Hub`] turns a path or a hub name into a local path. It knows which files make a model, and nothing of what
//! they hold. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_store::{Hub, Source};
//!
//! let folder = tempfile::tempdir()?;
//! let source = Source::PathOrName(folder.path().into());
//! let path = Hub::from_env().locate(&source, None, &mut |progress| eprintln!("{progress:?}"))?;
//! assert_eq!(path, folder.path());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod cache;
mod choose;
mod client;
mod download;
mod error;
mod fetch;
pub mod file_names;
mod hub;
mod listing;
mod locate;
mod modelfile;
mod name;
mod ollama;
mod preflight;
mod removal;
mod snapshot;
mod stored;

pub use client::tls;
pub use download::Progress;
pub use error::LocateError;
pub use hub::Hub;
pub use listing::list_folder;
pub use locate::Source;
pub use modelfile::{Modelfile, Parameters, Turn};
pub use preflight::Preflight;
pub use snapshot::Snapshot;
pub use stored::{Origin, StoredModel};
