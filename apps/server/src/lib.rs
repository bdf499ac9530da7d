//! The server behind `kvern serve`. This crate is internal to kvern and has no stable interface.
//!
//! One thread speaks HTTP, and each loaded model has its runtime's worker. Each of the `routes` only translates: it reads its
//! protocol into the runtime's request, and writes the `answer` that its events build back in that protocol.

#![deny(unsafe_code)]

mod adapters;
mod answer;
mod batch;
mod blocking;
mod caller;
mod content;
mod controls;
mod conversation;
mod error;
mod fields;
mod heap;
mod http;
mod json;
mod lacking;
mod lazy_grammar;
mod metrics;
mod models;
mod passages;
mod pictures;
mod prompts;
mod queue;
mod reply;
mod routes;
mod sampling;
mod server;
mod service;
mod signals;

pub use batch::Batch;
pub use heap::limit_arenas;
pub use http::{Access, Limits, Tls};
pub use models::{Card, Catalog, Hosting, Loaded, Opened};
pub use routes::paths;
pub use server::{Host, Network, Server};
pub use service::Policy;
pub use signals::Signals;

use error::{Error, Kind, Result};
