//! Fuzz targets for the parsers that kvern has of its own. `cargo xtask fuzz` drives them with libFuzzer.

#![forbid(unsafe_code)]

mod json;
mod targets;

pub use json::mutate_json;
pub use targets::{TARGETS, Target};
