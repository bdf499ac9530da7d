//! Judging a model before its weights are downloaded.

use std::path::Path;

/// Tells from a model's small files, or from its header, that its weights are not worth their download.
///
/// An error is the reason, for the user to read.
pub trait Preflight {
    /// Checks a safetensors folder that has every file but the weights.
    fn check_folder(&self, folder: &Path) -> Result<(), String>;

    /// Checks the `start` of a GGUF file, or of the first of its shards. Returns whether that was enough to tell.
    fn check_header(&self, name: &str, start: &[u8]) -> Result<bool, String>;
}
