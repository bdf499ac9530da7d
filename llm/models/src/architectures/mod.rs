//! The architectures that kvern runs. Each is one file and a line of [`ALL`].

mod llama;

use crate::Config;
use crate::error::{Fault, invalid};
use crate::import::ImportTable;
use crate::keys::Keys;

pub(crate) const ALL: &[Architecture] = &[llama::ARCHITECTURE];

pub(crate) struct Architecture {
    /// The value of `general.architecture`, and the prefix of the model's own keys.
    pub name: &'static str,
    /// Fills in the decoder's description.
    pub describe: fn(Keys) -> Result<Config, Fault>,
    /// How a safetensors folder becomes the same model in GGUF's terms.
    pub import: ImportTable,
}

pub(crate) fn find(name: &str) -> Result<&'static Architecture, Fault> {
    match ALL.iter().find(|architecture| architecture.name == name) {
        Some(architecture) => Ok(architecture),
        None if name == "clip" => invalid!("this is an image projector (mmproj), not a language model"),
        None => Err(unknown(name, ALL.iter().map(|architecture| architecture.name))),
    }
}

pub(crate) fn unknown(name: &str, known: impl Iterator<Item = &'static str>) -> Fault {
    Fault::Invalid(format!(
        "unknown architecture {name:?}; kvern runs {}",
        known.collect::<Vec<_>>().join(", ")
    ))
}
