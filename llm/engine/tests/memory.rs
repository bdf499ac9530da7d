//! KV memory follows the tokens held. This test has a process to itself, because it measures the process.

#![cfg(target_os = "linux")]

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Engine, Options};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

const MIB: f64 = (1 << 20) as f64;

/// Resident memory that no file backs, in MiB.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

#[test]
fn the_cache_grows_with_the_tokens_held_and_never_with_the_context() {
    full_layers_take_what_their_tokens_need();
    ["gemma3", "qwen35"].into_iter().for_each(other_layers_take_nothing_more_for_more_tokens);
    weights_that_stay_in_their_file_have_no_copy();
}

fn weights_that_stay_in_their_file_have_no_copy() {
    let folder = tempfile::tempdir().unwrap();
    let model = Model::open(TinyModel { layers: 8, ..TinyModel::default() }.write_in(folder.path())).unwrap();
    let weights = model.tensors().map(|tensor| tensor.bytes() as f64).sum::<f64>() / MIB;
    let [mapped, packed] = [false, true].map(|repack| {
        let options = DeviceOptions { threads: Some(1), repack: Some(repack), ..DeviceOptions::default() };
        let (backend, at_first) = (kvern_devices::open(DeviceChoice::Cpu, &options).unwrap(), resident());
        let mut engine = Engine::new(&model, &*backend, &Options::default()).unwrap();
        let sequence = engine.open().unwrap();
        engine.feed(sequence, &[7; 3]).unwrap();
        (resident() - at_first) / weights
    });
    assert!(mapped < 0.25 && packed > 0.9, "{mapped} and {packed} of the weights");
}

fn other_layers_take_nothing_more_for_more_tokens(architecture: &'static str) {
    let folder = tempfile::tempdir().unwrap();
    let tiny =
        TinyModel { architecture, layers: 12, width: 32, ffn_width: 32, kv_heads: 4, ..TinyModel::default() };
    let model = Model::open(tiny.write_in(folder.path())).unwrap();
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    let options = Options { chunk: 64, key_type: DType::F32, value_type: DType::F32, ..Options::default() };
    let at_first = resident();
    let mut engine = Engine::new(&model, &*backend, &options).unwrap();
    let sequence = engine.open().unwrap();
    engine.feed(sequence, &[7; 256]).unwrap();
    let begun = resident();
    assert!(begun - at_first < 24.0, "{architecture} took {} MiB before any checkpoint", begun - at_first);

    engine.feed(sequence, &[7; 768]).unwrap();
    let beyond_pages = resident() - begun - (768 * options.bytes_a_token(&model)) as f64 / MIB;
    assert!(beyond_pages < 1.0, "{architecture} took {beyond_pages} MiB beyond its full pages");
}

fn full_layers_take_what_their_tokens_need() {
    let folder = tempfile::tempdir().unwrap();
    let sizes = TinyModel { layers: 16, width: 32, ffn_width: 32, kv_heads: 4, ..TinyModel::default() };
    let model = Model::open(TinyModel { context_length: 1 << 17, ..sizes }.write_in(folder.path())).unwrap();
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    let options = Options { chunk: 64, key_type: DType::F32, value_type: DType::F32, ..Options::default() };
    let tokens = [7; 512];
    let held = (tokens.len() * options.bytes_a_token(&model)) as f64 / MIB;
    assert_eq!(held, 16.0);

    // The whole context would take 4 GiB.
    let at_first = resident();
    let mut engine = Engine::new(&model, &*backend, &options).unwrap();
    let sequence = engine.open().unwrap();
    engine.feed(sequence, &tokens[..64]).unwrap();
    let loaded = resident();
    assert!(loaded - at_first < held, "loading took {} MiB", loaded - at_first);

    engine.feed(sequence, &tokens).unwrap();
    let grown = resident();
    assert!((grown - loaded - held).abs() < held / 4.0, "{held} MiB of tokens took {} MiB", grown - loaded);

    engine.close(sequence);
    let sequence = engine.open().unwrap();
    engine.feed(sequence, &tokens).unwrap();
    assert!(resident() - grown < held / 8.0, "freed pages were not used again");
}
