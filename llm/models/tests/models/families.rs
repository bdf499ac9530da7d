//! What each architecture's files may hold. `cargo xtask conformance architectures` judges their arithmetic.

use kvern_files::{StoredTensor, Value};
use kvern_models::testing::{Contents, TinyModel};
use serde_json::json;

use crate::folder::Folder;
use crate::{assert_refused, distance, floats, logits, ones, open, tiny};

const ARCHITECTURES: [&str; 14] = [
    "llama",
    "qwen2",
    "qwen3",
    "qwen3moe",
    "qwen35",
    "qwen35moe",
    "gemma2",
    "gemma3",
    "gemma4",
    "gpt-oss",
    "mistral3",
    "phi3",
    "gpt2",
    "bert",
];

const ENCODERS: [&str; 4] = ["nomic-bert", "modern-bert", "mpnet", "gemma-embedding"];

fn contents(architecture: &'static str) -> Contents {
    TinyModel { architecture, ..tiny() }.contents()
}

/// The rows of two tensors as one, matrix by matrix.
fn join(contents: &mut Contents, parts: [&str; 2], joined: &str) {
    let [first, second] = parts.map(|name| contents.tensors.shift_remove(name).unwrap());
    let (mut shape, axis) = (first.shape.clone(), first.shape.len() - 2);
    shape[axis] += second.shape[axis];
    let count: usize = shape[..axis].iter().product();
    let [firsts, seconds] = [&first, &second].map(|part| part.data.chunks(part.data.len() / count));
    let data: Vec<u8> = firsts.zip(seconds).flat_map(|(first, second)| [first, second].concat()).collect();
    contents.tensors.insert(joined.into(), StoredTensor { dtype: first.dtype, shape, data: data.into() });
}

#[test]
fn every_tensor_reaches_the_logits() {
    for architecture in ARCHITECTURES.into_iter().chain(ENCODERS) {
        let whole = TinyModel { architecture, biases: architecture == "llama", ..tiny() }.contents();
        let expected = logits(open(&whole));
        // The final norm undoes a scale of the last layer's whole output.
        for (name, tensor) in
            whole.tensors.iter().filter(|(name, _)| *name != "blk.1.layer_output_scale.weight")
        {
            let (mut changed, values) = (whole.clone(), tensor.dtype.decode_to_vec(&tensor.data));
            let altered = values.iter().enumerate().map(|(index, value)| value * [4.0, 0.1, 0.5][index % 3]);
            changed.tensors[name] = floats(&tensor.shape, &Vec::from_iter(altered));
            assert!(distance(&logits(open(&changed)), &expected) > 0.001, "{architecture}: {name}");
        }
    }
}

#[test]
fn fused_tensors_give_the_logits_of_their_parts() {
    let mut model = contents("qwen35moe");
    let expected = logits(open(&model));
    for (first, second, joined) in [
        ("ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"),
        ("attn_qkv", "attn_gate", "attn_qkv_gate"),
        ("ssm_beta", "ssm_alpha", "ssm_beta_alpha"),
    ] {
        let [first, second, joined] = [first, second, joined].map(|name| format!("blk.0.{name}.weight"));
        join(&mut model, [&first, &second], &joined);
        assert!(logits(open(&model)) == expected, "{joined}");
    }
}

#[test]
fn a_layer_that_shares_a_cache_may_keep_its_unused_weights() {
    let mut model = TinyModel { architecture: "gemma4", layers: 4, ..tiny() }.contents();
    let expected = logits(open(&model));
    assert!(model.tensors.insert("blk.3.attn_k.weight".into(), ones(&[32, 32])).is_none());
    assert!(logits(open(&model)) == expected);
}

#[test]
fn gemma_3_with_62_layers_scales_attention_by_a_heads_share_of_the_width() {
    let mut model = TinyModel { architecture: "gemma3", layers: 62, ..tiny() }.contents();
    let implied = logits(open(&model));
    let [by_share, by_length] = [8_f32, 16.0].map(|len| {
        model.metadata.insert("gemma3.attention.scale", len.sqrt().recip());
        logits(open(&model))
    });
    assert!(implied == by_share && implied != by_length);
}

#[test]
fn impossible_sizes_are_named() {
    let cases: [(&str, &str, Value, &str); 7] = [
        ("qwen3moe", "expert_used_count", 7_u32.into(), "7, but must be from 1 to 6"),
        ("qwen35", "ssm.group_count", 3_u32.into(), "3, but must be a divisor of the 4 heads"),
        ("qwen35", "ssm.conv_kernel", 1_u32.into(), "1, but must be at least 2"),
        ("gemma2", "attention.sliding_window", 0_u32.into(), "0"),
        ("gemma3", "attention.sliding_window_pattern", vec![true].into(), "[bool; 1]"),
        ("gemma4", "attention.shared_kv_layers", 1_u32.into(), "1, but must be few enough"),
        ("gpt-oss", "expert_count", 0_u32.into(), "0"),
    ];
    for (architecture, key, value, expected) in cases {
        let (mut model, key) = (contents(architecture), format!("{architecture}.{key}"));
        model.metadata.insert(&key, value);
        assert_refused(open(&model), &format!("the key {key} is {expected}"));
    }
}

#[test]
fn a_missing_or_misshapen_expert_is_named() {
    let mut folder = Folder::configured(json!({ "architectures": ["MixtralForCausalLM"] }));
    let name = |expert: usize| format!("model.layers.0.block_sparse_moe.experts.{expert}.w1.weight");
    folder.tensors.extend([0, 2].map(|expert| (name(expert), ones(&[48, 32]))));
    assert_refused(folder.open(), "expert 1 of model.layers.0.block_sparse_moe.experts.w1.weight is missing");
    folder.tensors.insert(name(1), ones(&[32, 32]));
    assert_refused(folder.open(), "experts.1.w1.weight differs in type or shape");
}
