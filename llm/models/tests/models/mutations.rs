//! Seeded damage to a model's settings: it is refused, or it loads. Nothing panics.

use std::fs;

use fastrand::Rng;
use kvern_models::testing::TinyModel;
use kvern_models::{Error, GraphLimits, Model};
use kvern_plan::{Reference, Session};
use serde_json::json;

use crate::{configured, tiny};

const ROUNDS: u64 = 400;

fn survives(open_mutant: impl Fn(&mut Rng) -> Result<Model, Error>) {
    let mut loaded = 0;
    for model in (0..ROUNDS).filter_map(|seed| open_mutant(&mut Rng::with_seed(seed)).ok()) {
        Session::new(&Reference, model.graph(&GraphLimits::ONE_PAGE).unwrap(), &model).unwrap();
        loaded += 1;
    }
    assert!((ROUNDS / 50..ROUNDS * 9 / 10).contains(&loaded), "{loaded} loaded: only one outcome is tested");
}

#[test]
fn a_gguf_header_survives() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tiny.gguf");
    for architecture in ["llama", "qwen35moe", "gemma4", "gpt-oss", "bert"] {
        let contents = TinyModel { architecture, ..tiny() }.contents();
        contents.write(&path);
        let whole = fs::read(&path).unwrap();
        let header_len =
            whole.len() - contents.tensors.values().map(|tensor| tensor.data.len()).sum::<usize>();
        survives(|random| {
            let mut bytes = whole.clone();
            bytes[random.usize(..header_len)] = random.choice([0, 1, 2, 4, 8, b'1', 0x7f, 0xff]).unwrap();
            fs::write(&path, bytes).unwrap();
            Model::open(&path)
        });
    }
}

#[test]
fn config_json_survives() {
    let values = json!([null, true, "yarn", [], {}, -1, 0, 1, 2, 3, 64, 0.5, 1e300, u32::MAX, u64::MAX]);
    survives(|random| {
        let kind = random.choice(["linear", "yarn", "llama3"]);
        let scaling = json!({ "type": kind, "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4 });
        let mut folder = configured(json!({ "rope_scaling": scaling, "rope_theta": 100, "vocab_size": 267 }));
        let object =
            if random.u8(..4) == 0 { &mut folder.config["rope_scaling"] } else { &mut folder.config };
        let fields = object.as_object_mut().unwrap().values_mut();
        *random.choice(fields).unwrap() = random.choice(values.as_array().unwrap()).unwrap().clone();
        folder.open()
    });
}
