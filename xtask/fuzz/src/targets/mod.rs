//! The table of targets, and what they share.

mod adapter;
mod calls;
mod examples;
mod files;
mod folder;
mod gbnf;
mod imatrix;
mod media;
mod ollama;
mod ranks;
mod request;
mod template;
mod tokenizer;

use std::sync::LazyLock;

use kvern_models::Model;
use kvern_models::testing::TinyModel;
use serde_json::Value;

/// A parser, and what must hold of it whatever it is given.
pub struct Target {
    /// The word that chooses it.
    pub name: &'static str,
    /// Says whether the input was accepted, and panics on a fault.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target { name: "gguf", run: files::gguf, seeds: files::gguf_seeds },
    Target { name: "safetensors", run: files::safetensors, seeds: files::safetensors_seeds },
    Target { name: "folder", run: folder::run, seeds: folder::seeds },
    Target { name: "tokenizer", run: tokenizer::run, seeds: tokenizer::seeds },
    Target { name: "ranks", run: ranks::run, seeds: ranks::seeds },
    Target { name: "gbnf", run: gbnf::run, seeds: gbnf::seeds },
    Target { name: "calls", run: calls::run, seeds: calls::seeds },
    Target { name: "request", run: request::run, seeds: request::seeds },
    Target { name: "media", run: media::run, seeds: media::seeds },
    Target { name: "examples", run: examples::run, seeds: examples::seeds },
    Target { name: "template", run: template::run, seeds: template::seeds },
    Target { name: "adapter", run: adapter::run, seeds: adapter::seeds },
    Target { name: "imatrix", run: imatrix::run, seeds: imatrix::seeds },
    Target { name: "ollama", run: ollama::run, seeds: ollama::seeds },
];

static MODEL: LazyLock<Model> = LazyLock::new(|| open(&speck("llama")));

/// As small as a model can be, so that time goes to parsing.
fn speck(architecture: &'static str) -> TinyModel {
    let (width, ffn_width, head_dim) = (4, 4, 4);
    TinyModel { architecture, width, ffn_width, head_dim, heads: 1, kv_heads: 1, ..TinyModel::default() }
}

fn open(tiny: &TinyModel) -> Model {
    let folder = tempfile::tempdir().unwrap();
    Model::open(tiny.write_in(folder.path())).unwrap()
}

/// The seeds in a JSON list. A string stands for its own bytes.
fn listed(list: &str) -> Vec<Vec<u8>> {
    let seeds: Vec<Value> = serde_json::from_str(list).unwrap();
    seeds.iter().map(|seed| seed.as_str().map_or_else(|| seed.to_string(), String::from).into()).collect()
}

#[test]
fn every_seed_is_accepted_and_no_prefix_of_one_panics() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty());
        for (index, seed) in seeds.iter().enumerate() {
            assert!((target.run)(seed), "{} {index}: {}", target.name, String::from_utf8_lossy(seed));
        }
        let refused = (0..seeds[0].len().min(50)).filter(|&len| !(target.run)(&seeds[0][..len])).count();
        assert!(refused > 0, "{} accepts anything", target.name);
    }
}
