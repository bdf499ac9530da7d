//! The server behind `kvern serve`. This crate is internal to kvern and has no stable interface.
//!
//! One thread speaks HTTP, and the runtime's worker runs the model. Each of the `routes` only translates: it reads its
//! protocol into the runtime's request, and writes the `answer` that its events build back in that protocol.

#![forbid(unsafe_code)]

mod answer;
mod caller;
mod content;
mod controls;
mod conversation;
mod error;
mod fields;
mod http;
mod json;
mod lacking;
mod metrics;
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

pub use http::{Access, Limits};
pub use routes::paths;
pub use server::Server;
pub use service::ServedModel;
pub use signals::Signals;

use error::{Error, Kind, Result};
