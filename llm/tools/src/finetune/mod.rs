//! Trains a LoRA adapter over a model's frozen weights, which may be quantised.
//!
//! A [`Reader`] turns lines of data into examples, which are packed into steps of one shape. Each run of one graph is a
//! step: the forward pass, the loss, the gradients and AdamW.

mod checkpoint;
mod data;
mod graph;
mod packing;
mod source;
mod trainer;

use kvern_models::{Adapter, LowRank, Model, layer_of};

use crate::Error;
pub use data::{Example, Reader};
pub use trainer::{Step, Trainer};

/// The adapter, the copy of it that is trained, and AdamW's two moments.
const BYTES_PER_PARAMETER: usize = 4 * size_of::<f32>();

/// How to train.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The passes over the data. By default, few examples get more of them.
    pub epochs: Option<usize>,
    /// The highest rate. It rises over the first twentieth of the steps, and then falls in a line to nothing.
    pub learning_rate: f32,
    /// AdamW's.
    pub weight_decay: f32,
    /// The tokens in a step, unless an example is longer.
    pub batch_tokens: usize,
    /// The share of the lines that is only scored.
    pub held_out: f32,
    /// The seed of the examples' order, unless they keep their own.
    pub shuffle: Option<u64>,
    /// The bytes that are free. If there is room, gradients pass through a second, transposed copy of quantised weights.
    pub free_memory: u64,
}

/// Refuses a model that is not of dense attention layers.
pub fn check_model(model: &Model) -> Result<(), Error> {
    let Some(part) = model.untrainable_part() else { return Ok(()) };
    let architecture = model.config().architecture;
    Err(Error::Training(format!(
        "this {architecture} model has {part}, and kvern fine-tunes only dense attention models"
    )))
}

/// An adapter for every matrix of every layer, which changes nothing yet. It starts as PEFT's do.
pub fn new_adapter(
    model: &Model,
    rank: usize,
    alpha: f32,
    seed: u64,
    free_memory: u64,
) -> Result<Adapter, Error> {
    if rank > model.config().width {
        return Err(Error::Training(format!(
            "a rank of {rank} is above the model's width of {}",
            model.config().width
        )));
    }
    let mut matrices = model.adaptable()?;
    matrices.retain(|matrix| layer_of(&matrix.name).is_some());
    let parameters: usize = matrices.iter().map(|matrix| rank * (matrix.inputs + matrix.outputs)).sum();
    let bytes = (parameters * BYTES_PER_PARAMETER) as u64;
    if bytes > free_memory {
        let [needed, free] = [bytes, free_memory].map(|bytes| bytes >> 20);
        return Err(Error::Training(format!(
            "a rank of {rank} needs {needed} MiB to train, but {free} MiB are free: lower it"
        )));
    }
    let (mut adapter, mut rng) = (Adapter::default(), fastrand::Rng::with_seed(seed));
    for matrix in matrices {
        let bound = (matrix.inputs as f32).sqrt().recip();
        let a = (0..rank * matrix.inputs).map(|_| (2.0 * rng.f32() - 1.0) * bound).collect();
        let change = LowRank { rank, scale: alpha / rank as f32, a, b: vec![0.0; matrix.outputs * rank] };
        adapter.changes.insert(matrix.name, change);
    }
    Ok(adapter)
}

#[cfg(test)]
mod tests {
    use kvern_models::testing::TinyModel;

    use super::*;

    #[test]
    fn a_rank_that_memory_cannot_train_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let model = Model::open(TinyModel::default().write_in(folder.path())).unwrap();
        let changes = new_adapter(&model, 8, 16.0, 0, u64::MAX).unwrap().changes;
        let bytes = changes.values().map(|change| 16 * (change.a.len() + change.b.len()) as u64).sum();
        assert!(new_adapter(&model, 8, 16.0, 0, bytes).is_ok());
        let refusal = new_adapter(&model, 9, 18.0, 0, bytes).map(drop).unwrap_err().to_string();
        assert!(refusal.contains("a rank of 9 needs"), "{refusal}");
    }
}
