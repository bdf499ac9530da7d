//! The server behind `kvern serve`. This crate is internal to kvern and has no stable interface.
//!
//! One thread speaks HTTP, and another runs the model. Each of the `routes` reads its protocol into one
//! `request`, and writes the one kind of `answer` back in that protocol. Embeddings and rankings are read into
//! `passages` instead.

#![forbid(unsafe_code)]

mod answer;
mod controls;
mod conversation;
mod error;
mod fields;
mod http;
mod lacking;
mod metrics;
mod passages;
mod queue;
mod reply;
mod request;
mod routes;
mod server;
mod service;
mod signals;
mod worker;

pub use http::{Access, Limits};
pub use routes::paths;
pub use server::Server;
pub use service::Offer;
pub use worker::Worker;

use error::{Error, Kind, Result};
