//! Finding a model on this machine or on the Hugging Face hub, and keeping it in the hub's cache.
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
mod locate;
mod name;
mod preflight;
mod snapshot;

pub use client::tls;
pub use download::Progress;
pub use error::LocateError;
pub use hub::Hub;
pub use locate::Source;
pub use preflight::Preflight;
pub use snapshot::Snapshot;
