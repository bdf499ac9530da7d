//! The engine on tiny random models.

mod faults;
mod generation;
mod repeatability;
mod sampling;
mod scheduling;
mod sequences;

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Engine, Feed, Options, Rows, SequenceId};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use tempfile::TempDir;

/// A model, and the folder that holds its file.
fn open(tiny: &TinyModel) -> (Model, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Model::open(tiny.write_in(folder.path())).unwrap(), folder)
}

fn on_cpu(model: &Model, threads: usize, options: &Options) -> Engine {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions { threads: Some(threads) }).unwrap();
    Engine::new(model, &*backend, options).unwrap()
}

fn random_tokens(model: &Model, seed: u64, len: usize) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.u32(..model.config().vocabulary as u32)).collect()
}

/// Appends `tokens` in steps of `chunk`, and returns the logits of all of them.
fn all_logits(engine: &mut Engine, sequence: SequenceId, tokens: &[u32], chunk: usize) -> Vec<f32> {
    let mut all = Vec::new();
    for tokens in tokens.chunks(chunk) {
        let feed = Feed { sequence, tokens, logits: Rows::Range(0..tokens.len()) };
        all.extend(engine.step(&[feed]).unwrap().flatten());
    }
    all
}
