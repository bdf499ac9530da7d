//! What cannot run, or does not fit the disk, is refused before its weights are fetched.

use std::fs;

use kvern_models::testing::{Contents, TinyModel};
use kvern_models::{Model, Runnable};
use kvern_store::Source;
use serde_json::{Value, json};

use crate::mock::REPOSITORY;
use crate::{FILE_LEN, MODEL, Setup};

impl Setup {
    /// A repository of safetensors, whose small files are sound but for `changes` to `config.json`.
    pub fn safetensors(changes: Value) -> Self {
        let setup = Self::new(&["model.safetensors"]);
        let mut config = json!({
            "architectures": ["LlamaForCausalLM"],
            "num_hidden_layers": 1,
            "max_position_embeddings": 64,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_attention_heads": 2,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let tokenizer = json!({
            "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false },
            "model": { "type": "BPE", "vocab": { "a": 0, "aa": 1 }, "merges": ["a a"] },
        });
        setup.publish("config.json", config.to_string());
        setup.publish("tokenizer.json", tokenizer.to_string());
        setup
    }

    pub fn publish(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.mock.state().files.insert(name.into(), bytes.into());
    }

    fn publish_gguf(&self, name: &str, edit: impl FnOnce(&mut Contents)) {
        let (mut contents, folder) = (TinyModel::default().contents(), tempfile::tempdir().unwrap());
        // As long as a real vocabulary, next to these weights.
        contents.metadata.insert("general.description", "x".repeat(300_000).as_str());
        edit(&mut contents);
        contents.write(&folder.path().join("M"));
        self.publish(name, fs::read(folder.path().join("M")).unwrap());
    }
}

#[test]
fn a_configuration_is_judged_before_the_weights_are_fetched() {
    Setup::safetensors(json!({})).locate(REPOSITORY).unwrap();
    for (changes, expected) in [
        (json!({ "architectures": ["Nonesuch"] }), "unknown architecture \"Nonesuch\""),
        (json!({ "quantization_config": { "quant_method": "awq" } }), "\"awq\" quantisation"),
        (json!({ "rope_scaling": { "type": "dynamic", "factor": 2 } }), "scaling type \"dynamic\""),
        (json!({ "hidden_act": "relu2" }), "activation \"relu2\""),
    ] {
        let setup = Setup::safetensors(changes);
        setup.assert_fails(REPOSITORY, expected);
        assert!(setup.downloads().is_empty());
        setup.hub.locate(&Source::PathOrName(REPOSITORY.into()), None, &mut |_| {}).unwrap();
    }
}

#[test]
fn so_are_a_tokenizer_and_an_adapter() {
    for name in ["tokenizer.json", "adapter_config.json"] {
        let setup = Setup::safetensors(json!({}));
        setup.publish(name, "{}");
        setup.assert_fails(REPOSITORY, name);
        assert!(setup.downloads().is_empty());
    }
    Setup::new(&["adapter_config.json", "adapter_model.safetensors"])
        .assert_fails(REPOSITORY, "PEFT adapter");
}

#[test]
fn a_download_stops_at_a_header_that_cannot_run() {
    type Edit = fn(&mut Contents);
    let unknown: Edit = |model| drop(model.metadata.insert("general.architecture", "nonesuch"));
    let cases: [(&str, Edit, &str); 4] = [
        (MODEL, unknown, "unknown architecture \"nonesuch\""),
        ("m-00001-of-00002.gguf", unknown, "unknown architecture \"nonesuch\""),
        (
            MODEL,
            |model| drop(model.metadata.insert("tokenizer.ggml.pre", "novel")),
            "pre-tokenizer \"novel\"",
        ),
        (
            MODEL,
            |model| drop(model.tensors.shift_remove("output_norm.weight")),
            "output_norm.weight is missing",
        ),
    ];
    for (name, edit, expected) in cases {
        let (setup, mut furthest) = (Setup::new(&["m-00002-of-00002.gguf"]), 0);
        setup.publish_gguf(name, edit);
        let source = Source::PathOrName(REPOSITORY.into());
        let message = setup
            .hub
            .locate(&source, Some(&Runnable), &mut |progress| furthest = progress.done)
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected) && message.contains(name), "{message}");
        assert!(furthest < 1 << 20 && setup.mock.state().files[name].len() > 4 << 20, "{furthest}");
        assert_eq!(setup.downloads(), [format!("{name}@0")]);
        setup.hub.locate(&source, None, &mut |_| {}).unwrap();
    }
}

#[test]
fn a_sound_header_costs_no_further_request_and_may_list_only_its_own_shard() {
    let setup = Setup::new(&[]);
    setup.publish_gguf(MODEL, |_| {});
    Model::open(setup.assert_gets_model()).unwrap();
    assert_eq!(setup.downloads().len(), 1);

    let setup = Setup::new(&["m-00002-of-00002.gguf"]);
    setup.publish_gguf("m-00001-of-00002.gguf", |model| model.tensors.truncate(3));
    setup.locate(REPOSITORY).unwrap();
}

#[test]
fn a_spoilt_partial_file_does_not_condemn_the_model() {
    let setup = Setup::new(&[]);
    setup.publish_gguf(MODEL, |_| {});
    fs::create_dir_all(setup.blob(MODEL).parent().unwrap()).unwrap();
    fs::write(setup.blob(MODEL).with_extension("incomplete"), vec![0; 100_000]).unwrap();
    setup.assert_gets_model();
}

#[test]
fn all_the_shards_must_fit_the_disk_before_any_is_fetched() {
    let setup = Setup::new(&["m-00001-of-00002.gguf"]);
    setup.publish("m-00002-of-00002.gguf", vec![0; FILE_LEN + 1]);
    setup.replace_in_listings(format!("\"size\":{}", FILE_LEN + 1), "\"size\":1000000000000000000");
    setup.assert_fails(REPOSITORY, "MiB free");
    assert!(setup.downloads().is_empty());
}
