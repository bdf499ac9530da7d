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
    let folder = tempfile::tempdir().unwrap();
    let sizes = TinyModel { layers: 16, width: 32, ffn_width: 32, kv_heads: 4, ..TinyModel::default() };
    let model = Model::open(TinyModel { context_length: 1 << 17, ..sizes }.write_in(folder.path())).unwrap();
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions { threads: Some(1) }).unwrap();
    let options = Options { chunk: 64, key_type: DType::F32, value_type: DType::F32, ..Options::default() };
    let tokens = [7; 512];
    let held = (tokens.len() * model.config().keys_per_token() * 2 * size_of::<f32>()) as f64 / MIB;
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
