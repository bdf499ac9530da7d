//! The crate as its users see it.

#[cfg(feature = "llm")]
mod embedding;
mod features;
#[cfg(feature = "llm")]
mod language;
#[cfg(feature = "llm")]
mod requests;
mod sessions;
mod training;
mod weights;

use std::fmt::Debug;

use kvern::{ErrorKind, Result};

#[track_caller]
fn assert_refused(result: Result<impl Debug>, kind: ErrorKind, expected: &str) {
    let error = result.expect_err(expected);
    assert!(error.kind() == kind && error.to_string().contains(expected), "{error:?} lacks {expected:?}");
}
