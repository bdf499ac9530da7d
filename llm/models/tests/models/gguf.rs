//! GGUF files that differ harmlessly, and those that must be refused.

use std::fs;

use kvern_files::{StoredTensor, Strings, Value};
use kvern_models::testing::Contents;
use kvern_models::{Model, ModelFiles};
use kvern_quant::DType;

use crate::{assert_refused, edited, logits, ones, open, tiny};

fn with_key(key: &str, value: impl Into<Value>) -> impl FnOnce(&mut Contents) {
    move |contents| drop(contents.metadata.insert(key, value))
}

fn with_tensor(name: &str, tensor: StoredTensor) -> impl FnOnce(&mut Contents) {
    move |contents| drop(contents.tensors.insert(name.into(), tensor))
}

#[test]
fn harmless_differences_leave_the_logits_alone() {
    let expected = logits(edited(|_| {}));
    let keys: [(&str, Value); 9] = [
        ("llama.block_count", 2_i32.into()),
        ("llama.block_count", 2_u64.into()),
        ("llama.rope.freq_base", 10_000_u32.into()),
        ("llama.rope.scaling.factor", 0_f32.into()),
        ("llama.expert_count", 0_u32.into()),
        ("llama.attention.sliding_window", 1024_u32.into()),
        ("llama.novel", (-1).into()),
        ("general.alignment", 256_u32.into()),
        ("general.type", "model".into()),
    ];
    for (key, value) in keys {
        assert!(logits(edited(with_key(key, value))) == expected, "{key}");
    }
    assert!(logits(edited(|contents| contents.tensors.reverse())) == expected);
    for vision in ["v.blk.0.attn_q.weight", "mm.0.weight"] {
        assert!(logits(edited(with_tensor(vision, ones(&[4, 4])))) == expected, "{vision}");
    }
}

#[test]
fn draft_layers_are_skipped_whether_present_or_not() {
    let expected = logits(edited(|_| {}));
    for tensors in [&[][..], &["blk.2.attn_q.weight", "blk.2.nextn.eh_proj.weight"]] {
        let model = edited(|contents| {
            contents.metadata.insert("llama.block_count", 3_u32);
            contents.metadata.insert("llama.nextn_predict_layers", 1_u32);
            contents.tensors.extend(tensors.iter().map(|&name| (name.into(), ones(&[4, 4]))));
        });
        assert!(logits(model) == expected);
    }
}

#[test]
fn a_file_without_a_head_uses_its_embeddings() {
    let tied = edited(|contents| drop(contents.tensors.shift_remove("output.weight")));
    let copied =
        edited(|Contents { tensors, .. }| tensors["output.weight"] = tensors["token_embd.weight"].clone());
    assert!(logits(tied) == logits(copied));
}

#[test]
fn only_control_tokens_may_lack_an_embedding() {
    let with_token = |kind: i32| {
        edited(|Contents { metadata, .. }| {
            let mut tokens = metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().clone();
            let mut kinds: Vec<i32> = metadata.require("tokenizer.ggml.token_type").unwrap();
            tokens.push("<pad>");
            kinds.push(kind);
            metadata.insert("tokenizer.ggml.tokens", tokens);
            metadata.insert("tokenizer.ggml.token_type", kinds);
        })
    };
    assert!(logits(with_token(3)) == logits(edited(|_| {})));
    assert_refused(with_token(1), "tensor token_embd.weight has the shape [267, 32]");
}

#[test]
fn a_wrong_key_is_named() {
    let cases: [(&str, Value, &str); 15] = [
        ("llama.block_count", 0_u32.into(), "0, but must be from 1 to 4096"),
        ("llama.block_count", 100_000_u32.into(), "100000"),
        ("llama.block_count", (-1).into(), "-1"),
        ("llama.block_count", "many".into(), "\"many\""),
        ("llama.nextn_predict_layers", 2_u32.into(), "2, but must be less than the 2 layers"),
        ("llama.context_length", u64::MAX.into(), "18446744073709551615"),
        ("llama.attention.head_count", 0_u32.into(), "0"),
        ("llama.attention.head_count_kv", 3_u32.into(), "3, but must be a divisor of the 4 heads"),
        ("llama.attention.head_count_kv", vec![2_u32].into(), "[u32; 1], but must be a list for 2 layers"),
        ("llama.attention.layer_norm_rms_epsilon", f32::NAN.into(), "NaN"),
        ("llama.rope.dimension_count", 7_u32.into(), "7, but must be even"),
        ("llama.rope.dimension_count", 18_u32.into(), "18, but must be from 1 to 16"),
        ("llama.rope.freq_base", f32::INFINITY.into(), "inf"),
        ("llama.rope.scaling.factor", (-2_f32).into(), "-2.0"),
        ("tokenizer.ggml.eos_token_id", 267_u32.into(), "267"),
    ];
    for (key, value, expected) in cases {
        assert_refused(edited(with_key(key, value)), &format!("tiny.gguf: the key {key} is {expected}"));
    }
    for key in ["general.architecture", "llama.embedding_length", "tokenizer.ggml.tokens"] {
        assert_refused(edited(|contents| drop(contents.metadata.remove(key))), &format!("{key} is missing"));
    }
}

#[test]
fn what_kvern_lacks_is_refused_by_name() {
    let cases: [(&str, Value, &str); 11] = [
        (
            "general.architecture",
            "nonesuch".into(),
            "unknown architecture \"nonesuch\"; those that kvern runs",
        ),
        ("general.architecture", "clip".into(), "image projector"),
        ("general.type", "adapter".into(), "an adapter for a model"),
        ("tokenizer.ggml.pre", "nonesuch".into(), "pre-tokenizer \"nonesuch\""),
        ("llama.expert_group_count", 8_u32.into(), "groups of experts (llama.expert_group_count is 8)"),
        ("llama.logit_scale", 0.5_f32.into(), "scaled logits"),
        ("llama.attention.rope_pattern", vec![true, false].into(), "layers without RoPE"),
        ("llama.attention.causal", false.into(), "bidirectional attention"),
        ("llama.attention.value_length", 8_u32.into(), "a value_length of 8"),
        ("llama.hidden_activation", "relu2".into(), "the activation \"relu2\""),
        ("llama.rope.scaling.type", "dynamic".into(), "the RoPE scaling type \"dynamic\""),
    ];
    for (key, value, expected) in cases {
        assert_refused(edited(with_key(key, value)), expected);
    }
}

#[test]
fn a_wrong_tensor_is_named() {
    const Q: &str = "blk.1.attn_q.weight";
    let integers = StoredTensor { dtype: DType::I32, ..ones(&[64, 32]) };
    for (name, tensor, expected) in [
        (Q, ones(&[32, 64]), "tensor blk.1.attn_q.weight has the shape [32, 64]"),
        (Q, integers, "the tensor type I32 (in blk.1.attn_q.weight)"),
        ("blk.0.attn_q_norm.weight", ones(&[16]), "tensor blk.0.attn_q_norm.weight has no place"),
        ("rope_freqs.weight", crate::floats(&[8], &[0.0; 8]), "tensor rope_freqs.weight holds 0"),
    ] {
        assert_refused(edited(with_tensor(name, tensor)), expected);
    }
    assert_refused(edited(|contents| drop(contents.tensors.shift_remove(Q))), &format!("{Q} is missing"));
    assert_refused(edited(with_key("llama.block_count", 1_u32)), "no place in a llama model of 1 layers");
}

#[test]
fn a_type_without_a_decoder_is_named_with_its_tensor() {
    const Q8_1: u8 = 9;
    let folder = tempfile::tempdir().unwrap();
    let path = tiny().write_in(folder.path());
    let mut bytes = fs::read(&path).unwrap();
    let name = b"blk.0.attn_v.weight";
    let row = bytes.windows(name.len()).position(|window| window == name).unwrap();
    // The type follows the rank and two dimensions.
    bytes[row + name.len() + 20] = Q8_1;
    fs::write(&path, bytes).unwrap();
    assert_refused(Model::open(path), "the tensor type Q8_1 (in blk.0.attn_v.weight)");
}

#[test]
fn a_vocabulary_alone_tokenizes_but_does_not_run() {
    let (folder, mut contents) = (tempfile::tempdir().unwrap(), tiny().contents());
    let path = folder.path().join("vocabulary.gguf");
    contents.tensors.clear();
    contents.write(&path);
    assert_eq!(ModelFiles::open(&path).unwrap().into_tokenizer().unwrap().eos(), Some(2));
    assert_refused(Model::open(path), "no tensors");
}

#[test]
fn a_broken_template_matters_only_when_it_is_asked_for() {
    let model = edited(with_key("tokenizer.chat_template", "{% for %}")).unwrap();
    assert_refused(model.chat_template(), "tiny.gguf: the chat template");
}

#[test]
fn a_blob_of_ollama_loads_or_is_refused_as_one() {
    let (folder, mut contents) = (tempfile::tempdir().unwrap(), tiny().contents());
    let path = folder.path().join(format!("sha256-{}", "0".repeat(64)));
    contents.write(&path);
    assert!(logits(Model::open(&path)) == logits(open(&contents)));
    contents.metadata.insert("general.architecture", "gptoss");
    contents.write(&path);
    assert_refused(Model::open(&path), "a blob from Ollama's store");
}
