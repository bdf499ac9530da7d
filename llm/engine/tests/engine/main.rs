//! The engine on tiny random models.

mod checkpoints;
mod disk;
mod drafts;
mod embedding;
mod faults;
mod generation;
mod media;
mod mtp;
mod offload;
mod repeatability;
mod rig;
mod sampling;
mod scheduling;
mod sequences;
mod shortlists;

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{BatchEntry, Engine, Options, Rows, SequenceId};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;
use tempfile::TempDir;

/// An architecture with sliding layers, and one for each kind of recurrent layer.
const FORGETFUL: [&str; 5] = ["gpt-oss", "qwen35", "granitehybrid", "lfm2", "qwen4exp"];
/// One architecture for each kind of cache.
const CACHES: [&str; 7] = ["llama", "gpt-oss", "qwen35", "granitehybrid", "lfm2", "qwen4exp", "deepseek2"];
/// The token whose embedding has a NaN in a [`poisoned`] model.
const POISONED: u32 = 9;

fn small(architecture: &'static str) -> TinyModel {
    TinyModel { architecture, width: 64, ffn_width: 64, head_dim: 16, ..TinyModel::default() }
}

fn poisoned(tiny: &TinyModel, column: u32) -> (Model, TempDir) {
    let (mut contents, folder) = (tiny.contents(), tempfile::tempdir().unwrap());
    let table = &mut contents.tensors["token_embd.weight"];
    let mut embeddings = DType::F32.decode_to_vec(&table.data);
    embeddings[(POISONED * tiny.width + column) as usize] = f32::NAN;
    table.data = DType::F32.encode_to_vec(&embeddings).into();
    let path = folder.path().join("model.gguf");
    contents.write(&path);
    (Model::open(path).unwrap(), folder)
}

/// A model, and the folder that holds its file.
fn open(tiny: &TinyModel) -> (Model, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Model::open(tiny.write_in(folder.path())).unwrap(), folder)
}

fn on_cpu(model: &Model, threads: usize, options: &Options) -> Engine {
    let backend =
        kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(threads))).unwrap();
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
        let feed = BatchEntry { sequence, tokens, logits: Rows::Range(0..tokens.len()) };
        all.extend(engine.step(&[feed]).unwrap().flatten());
    }
    all
}
