//! `kvern._native`: the Rust crate's calls, without the GIL. What is pleasant to use is in the Python beside it.

#![forbid(unsafe_code)]

mod answer;
mod errors;
mod log;
mod models;
mod options;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs a command line. `program` is the file of this module.
#[pyfunction]
fn main(py: Python, words: Vec<OsString>, program: PathBuf) -> u8 {
    py.detach(|| kvern_cli::main(words, Some(program)))
}

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        answer::Answer,
        errors::{ContextExceededError, Error},
        main,
        models::{Embedder, Generator, Transcriber, Transcript, purpose},
    };

    #[pymodule_init]
    fn start(module: &Bound<PyModule>) -> PyResult<()> {
        super::log::collect();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
