//! A checkpoint: a GGUF file of the parameters and the optimizer's variables, which says what run it belongs to.

use std::collections::HashMap;
use std::path::Path;

use kvern_files::{Gguf, Metadata, StoredTensor, save_gguf};

use crate::Error;

const VERSION: (&str, u32) = ("kvern.finetune.version", 1);
const RUN: &str = "kvern.finetune.run";
const STEPS: &str = "kvern.finetune.steps";
const TRANSPOSES: &str = "kvern.finetune.transposes";

pub(super) struct Checkpoint {
    /// How many steps were taken.
    pub steps: usize,
    /// Whether their gradients passed through transposed weights, which changes the bits.
    pub transposes: bool,
    pub state: HashMap<String, StoredTensor>,
}

impl Checkpoint {
    /// `run` is a hash of all that the steps depend on.
    pub fn save(&self, path: &Path, run: &str) -> Result<(), Error> {
        let mut metadata = Metadata::default();
        metadata.insert(VERSION.0, VERSION.1);
        metadata.insert(RUN, run);
        metadata.insert(STEPS, self.steps as u64);
        metadata.insert(TRANSPOSES, self.transposes);
        let tensors = Vec::from_iter(self.state.iter().map(|(name, tensor)| (&**name, tensor.clone())));
        Ok(save_gguf(path, &metadata, &tensors)?)
    }

    pub fn open(path: &Path, run: &str) -> Result<Self, Error> {
        let refusal =
            |cause: &str| Error::Training(format!("{}: {cause}. To start afresh, delete it", path.display()));
        let (metadata, tensors) =
            Gguf::open(path).map_err(|error| refusal(&format!("it is damaged ({error})")))?.into_parts();
        if metadata.get(VERSION.0).ok() != Some(Some(VERSION.1)) {
            return Err(refusal("it is no checkpoint that this kvern can read"));
        }
        if metadata.get(RUN).ok() != Some(Some(run)) {
            return Err(refusal("it is of a run with another model, data or settings"));
        }
        let state = tensors.iter().filter_map(|entry| Some((entry.name.clone(), entry.stored()?))).collect();
        let steps = metadata.require(STEPS).map_err(|error| refusal(&error.to_string()))?;
        let transposes = metadata.require(TRANSPOSES).map_err(|error| refusal(&error.to_string()))?;
        Ok(Self { steps, transposes, state })
    }
}
