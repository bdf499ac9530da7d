//! Judging a model by its configuration or its header, before its weights are downloaded. What passes may still be refused later.

use std::path::Path;

use kvern_files::{Gguf, ShardName};
use kvern_store::Preflight;

use crate::check::check_tensors;
use crate::error::{Error, Fault};
use crate::files::ModelFiles;
use crate::folder;
use crate::model::{self, Description};

/// Refuses to download the weights of a model that cannot run.
pub struct Runnable;

impl Preflight for Runnable {
    fn check_folder(&self, folder: &Path) -> Result<(), String> {
        folder::check_without_weights(folder).map_err(|fault| fault.to_string())
    }

    fn check_header(&self, name: &str, start: &[u8]) -> Result<bool, String> {
        check_header(name, start).map_err(|error| error.to_string())
    }
}

fn check_header(name: &str, start: &[u8]) -> Result<bool, Error> {
    let Some((metadata, tensors)) = Gguf::read_header(Path::new(name), start)? else { return Ok(false) };
    let mut files = ModelFiles::from_gguf(Path::new(name), metadata, tensors);
    let mut check = || -> Result<(), Fault> {
        let Description { config, network, .. } = model::describe(&mut files)?;
        match ShardName::parse(name) {
            // Its table lists only its own tensors.
            Some(_) => Ok(()),
            None => check_tensors(&mut files.weights, &config, &*network).map(drop),
        }
    };
    check().map(|()| true).map_err(|fault| fault.at(Path::new(name)))
}
