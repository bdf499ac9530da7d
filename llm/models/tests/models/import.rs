//! Safetensors folders, read as the GGUF files that they would convert to.

use std::fs;

use kvern_files::StoredTensor;
use kvern_models::testing::{Folder, TinyModel};
use kvern_models::{Model, ModelFiles};
use kvern_quant::DType;
use serde_json::json;

use crate::{assert_refused, configured, edited, logits, ones, open, tiny};

#[test]
fn a_folder_gives_the_logits_of_its_gguf_file() {
    for (shards, model) in [
        (1, tiny()),
        (3, TinyModel { dtype: DType::BF16, biases: true, ..tiny() }),
        (1, TinyModel { dtype: DType::F16, tied: true, kv_heads: 4, head_dim: 8, ..tiny() }),
    ] {
        let folder = Folder { shards, ..Folder::new(&model) };
        assert!(logits(folder.open()) == logits(open(&model.contents())), "{model:?}");
    }
}

#[test]
fn vectors_of_half_precision_are_widened() {
    let model = TinyModel { biases: true, ..tiny() };
    let narrow = |tensor: &mut StoredTensor| {
        let data = DType::BF16.encode_to_vec(&tensor.dtype.decode_to_vec(&tensor.data));
        (tensor.dtype, tensor.data) = (DType::BF16, data.into());
    };
    let (mut folder, mut contents) = (Folder::new(&model), model.contents());
    folder.tensors.values_mut().chain(contents.tensors.values_mut()).for_each(narrow);
    assert!(logits(folder.open()) == logits(open(&contents)));
}

#[test]
fn a_tied_table_may_be_saved_under_either_name() {
    let mut folder = Folder::new(&TinyModel { tied: true, ..tiny() });
    let expected = logits(folder.open());
    folder.tensors.insert("lm_head.weight".into(), folder.tensors["model.embed_tokens.weight"].clone());
    assert!(logits(folder.open()) == expected);
    folder.tensors.shift_remove("model.embed_tokens.weight");
    assert!(logits(folder.open()) == expected);
}

#[test]
fn harmless_differences_leave_the_logits_alone() {
    let expected = logits(edited(|_| {}));
    for changes in [
        json!({ "architectures": null }),
        json!({ "architectures": ["LLaMAForCausalLM"], "hidden_act": "silu", "novel": [] }),
        json!({ "architectures": ["MistralForCausalLM"], "sliding_window": null }),
        json!({ "sliding_window": 8, "use_sliding_window": false }),
        json!({ "rope_theta": 10_000, "rope_scaling": {} }),
    ] {
        let mut folder = configured(changes.clone());
        folder.tensors.insert("model.layers.0.self_attn.rotary_emb.inv_freq".into(), ones(&[8]));
        assert!(logits(folder.open()) == expected, "{changes}");
    }
}

#[test]
fn the_other_files_give_sampling_endings_and_the_template() {
    let folder = Folder::new(&tiny()).write();
    let generation = json!({ "temperature": 0.5, "top_k": 20, "eos_token_id": [2, 1] });
    fs::write(folder.path().join("generation_config.json"), format!("\u{feff}{generation}")).unwrap();
    fs::write(folder.path().join("chat_template.jinja"), "{{ messages }}").unwrap();
    let model = Model::open(&folder).unwrap();
    assert_eq!(model.metadata().require::<f32>("general.sampling.temp").unwrap(), 0.5);
    assert_eq!(model.metadata().require::<i32>("general.sampling.top_k").unwrap(), 20);
    assert!(model.tokenizer().ends_generation(1));
    assert!(model.chat_template().unwrap().is_some());
}

#[test]
fn a_wrong_or_unsupported_configuration_is_named() {
    for (changes, expected) in [
        (json!({ "architectures": ["MambaForCausalLM"] }), "unknown architecture \"MambaForCausalLM\""),
        (json!({ "num_attention_heads": 0 }), "config.json: num_attention_heads is 0"),
        (json!({ "num_hidden_layers": "two" }), "config.json: num_hidden_layers: invalid type"),
        (json!({ "hidden_size": null }), "config.json: the key hidden_size is missing"),
        (json!({ "head_dim": 15 }), "head_dim is 15"),
        (json!({ "intermediate_size": 64 }), "tensor blk.0.ffn_gate.weight has the shape [48, 32]"),
        (json!({ "attention_bias": true }), "sets attention_bias, but the weights have no such bias"),
        (json!({ "hidden_act": "relu2" }), "the activation \"relu2\""),
        (json!({ "sliding_window": 8, "layer_types": ["mamba", "mamba"] }), "layers of the type \"mamba\""),
        (json!({ "quantization_config": { "quant_method": "awq" } }), "the \"awq\" quantisation"),
        (json!({ "partial_rotary_factor": 0.5 }), "a partial_rotary_factor of 0.5"),
        (json!({ "rope_scaling": { "type": "dynamic", "factor": 2 } }), "RoPE scaling type \"dynamic\""),
        (json!({ "rope_scaling": { "factor": 2 } }), "rope_scaling: the key rope_type is missing"),
        (json!({ "rope_scaling": { "rope_type": "llama3", "factor": 8 } }), "low_freq_factor is missing"),
    ] {
        assert_refused(configured(changes).open(), expected);
    }
}

#[test]
fn a_stray_or_missing_tensor_is_named() {
    let mut folder = Folder::new(&tiny());
    folder.tensors.shift_remove("lm_head.weight");
    assert_refused(folder.open(), "tensor lm_head.weight is missing");
    folder.tensors.insert("model.layers.0.self_attn.q_norm.weight".into(), ones(&[16]));
    assert_refused(folder.open(), "tensor model.layers.0.self_attn.q_norm.weight is unknown");
}

#[test]
fn a_missing_or_spoilt_file_is_named() {
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let folder = Folder::new(&tiny()).write();
        let path = folder.path().join(name);
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        assert_refused(Model::open(&folder), name);
        fs::write(&path, "version https://git-lfs.github.com/spec/v1\n").unwrap();
        assert_refused(Model::open(&folder), &format!("{name}: this is a Git LFS pointer"));
        fs::remove_file(&path).unwrap();
        assert_refused(Model::open(&folder), &format!("the folder has no {name}"));
    }
}

#[cfg(unix)]
#[test]
fn an_optional_file_whose_link_is_broken_is_not_taken_as_absent() {
    let folder = Folder::new(&tiny()).write();
    std::os::unix::fs::symlink("deleted", folder.path().join("tokenizer_config.json")).unwrap();
    assert_refused(Model::open(&folder), "tokenizer_config.json: cannot read it");
}

#[test]
fn a_folder_of_something_else_says_what_it_holds() {
    let folder = Folder::new(&tiny()).write();
    fs::rename(folder.path().join("model.safetensors"), folder.path().join("pytorch_model.bin")).unwrap();
    assert_refused(Model::open(&folder), "such as pytorch_model.bin");
    tiny().write_in(folder.path());
    assert_refused(Model::open(&folder), "give the file itself, such as tiny.gguf");
}

#[test]
fn a_model_that_cannot_run_is_still_listed_and_tokenizes() {
    let folder = configured(json!({ "architectures": ["Nonesuch"] })).write();
    let checkpoint = ModelFiles::open(&folder).unwrap();
    assert!(checkpoint.tensors().any(|tensor| tensor.name == "lm_head.weight"));
    assert_eq!(checkpoint.into_tokenizer().unwrap().spelling(1), Some("<|im_start|>"));
}

#[test]
fn a_huge_sentence_piece_file_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::File::create(folder.path().join("tokenizer.model")).unwrap().set_len((16 << 20) + 1).unwrap();
    let tokenizer = kvern_models::ModelFiles::open(folder.path()).unwrap().into_tokenizer();
    assert_refused(tokenizer, "tokenizer.model is longer than 16 MiB");
}

#[test]
fn an_adapter_is_refused_by_name_with_its_model_or_alone() {
    for (folder, has_model) in [(Folder::new(&tiny()).write(), true), (tempfile::tempdir().unwrap(), false)] {
        fs::write(folder.path().join("adapter_config.json"), r#"{"peft_type": "LORA"}"#).unwrap();
        assert_refused(Model::open(&folder), "a PEFT adapter that is not merged");
        assert_eq!(ModelFiles::open(&folder).and_then(ModelFiles::into_tokenizer).is_ok(), has_model);
    }
}

#[test]
fn a_snapshot_without_modules_json_is_trusted_only_if_the_repository_has_none() {
    assert!(Folder::new(&tiny()).open().unwrap().check_pooling_is_unsaid().is_ok());
    for (record, contents, is_known_absent) in [
        ("refs/main", "", false),
        (".no_exist/c0/modules.json", "", true),
        (".no_exist/c1/modules.json", "", false),
        ("trees/c0.json", r#"{"format_version": 1, "files": {"config.json": {"size": 1}}}"#, true),
        ("trees/c0.json", r#"{"format_version": 1, "files": {"modules.json": {"size": 1}}}"#, false),
        ("trees/c0.kvern.json", r#"["config.json"]"#, true),
        ("trees/c0.kvern.json", r#"["config.js"#, false),
    ] {
        let cache = tempfile::tempdir().unwrap();
        let [snapshot, record] =
            ["snapshots/c0", record].map(|path| cache.path().join("models--a--b").join(path));
        [&snapshot, &record].iter().for_each(|path| fs::create_dir_all(path.parent().unwrap()).unwrap());
        fs::rename(Folder::new(&tiny()).write().keep(), &snapshot).unwrap();
        fs::write(&record, contents).unwrap();
        match Model::open(snapshot).unwrap().check_pooling_is_unsaid() {
            outcome if is_known_absent => outcome.unwrap(),
            outcome => assert_refused(outcome, "the cache lacks modules.json"),
        }
    }
}
