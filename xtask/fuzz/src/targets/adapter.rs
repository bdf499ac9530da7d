//! LoRA adapters. An input is a GGUF file, or else takes the place of one file of a PEFT folder.

use std::fs;
use std::sync::LazyLock;

use kvern_models::{Adapter, LowRank, Matrix};
use kvern_store::file_names::{ADAPTER, ADAPTER_WEIGHTS};

use super::MODEL;

const GGUF: &str = "adapter.gguf";
const FILES: [&str; 3] = [ADAPTER, ADAPTER_WEIGHTS, GGUF];

static MATRICES: LazyLock<Vec<Matrix>> = LazyLock::new(|| MODEL.adaptable().unwrap());
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(seeds);

/// Every change that is accepted has the shape of its matrix.
pub fn run(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    for (name, seed) in FILES.iter().zip(SEEDS.iter()) {
        fs::write(folder.path().join(name), seed).unwrap();
    }
    let path = folder.path().join(match input {
        [b'G', b'G', b'U', b'F', ..] => GGUF,
        [b'{', ..] => ADAPTER,
        _ => ADAPTER_WEIGHTS,
    });
    fs::write(&path, input).unwrap();
    let Ok(adapter) = Adapter::open(&path, &MODEL) else { return false };
    for (name, LowRank { rank, a, b, .. }) in &adapter.changes {
        let matrix = MATRICES.iter().find(|matrix| matrix.name == *name).unwrap();
        assert_eq!([a.len(), b.len()], [rank * matrix.inputs, rank * matrix.outputs], "{name}");
    }
    true
}

/// The `FILES` of one adapter.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut adapter = Adapter::default();
    for Matrix { name, outputs, inputs } in MATRICES.iter().filter(|it| it.name.starts_with("blk.0.")) {
        let change = LowRank { rank: 1, scale: 2.0, a: vec![0.5; *inputs], b: vec![0.25; *outputs] };
        adapter.changes.insert(name.clone(), change);
    }
    let folder = tempfile::tempdir().unwrap();
    adapter.save(folder.path(), &MODEL, "speck").unwrap();
    adapter.save(&folder.path().join(GGUF), &MODEL, "speck").unwrap();
    FILES.map(|name| fs::read(folder.path().join(name)).unwrap()).into()
}
