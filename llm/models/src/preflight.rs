//! Judging a GGUF model by its header, before its weights are downloaded. What passes may still be refused later.

use std::path::Path;

use kvern_files::{Gguf, ShardName};

use crate::error::Fault;
use crate::{Checkpoint, Error, model};

/// Checks the `start` of a GGUF file, or of the first of its shards. Returns whether that was enough to tell.
pub(crate) fn check_header(name: &str, start: &[u8]) -> Result<bool, Error> {
    let Some((metadata, tensors)) = Gguf::read_header(Path::new(name), start)? else { return Ok(false) };
    let mut checkpoint = Checkpoint::from_gguf(Path::new(name), metadata, tensors);
    let mut check = || -> Result<(), Fault> {
        let (config, _) = model::describe(&mut checkpoint)?;
        match ShardName::parse(name) {
            // Its table lists only its own tensors.
            Some(_) => Ok(()),
            None => checkpoint.weights.check(&config),
        }
    };
    check().map(|()| true).map_err(|fault| fault.at(Path::new(name)))
}
