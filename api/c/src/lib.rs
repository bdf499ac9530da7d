//! libkvern: the crate `kvern` for C.
//!
//! The doc comments here become `include/kvern.h`, whose opening rules, kept in `cbindgen.toml`, are the
//! safety contract of every function. Each runs inside [`status::guard`] and reads its pointers through
//! [`pointers`].

#![allow(non_camel_case_types, reason = "items have the names that C sees")]

// The header follows this order, and the blank lines keep rustfmt from changing it.
mod status;

mod log;

mod device;

mod dtype;

mod weights;

mod graph;

mod session;

mod model;

mod conversation;

mod generate_options;

mod generate;

mod submit;

mod embedder;

mod transcriber;

mod diagnostics;

mod handle;
mod pointers;
mod sized;
