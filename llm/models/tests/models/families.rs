//! What each architecture's files may hold. `cargo xtask conformance architectures` judges their arithmetic.

use kvern_files::{StoredTensor, Value};
use kvern_models::testing::{Contents, TinyModel};
use kvern_quant::DType;
use serde_json::json;

use crate::{assert_refused, configured, distance, floats, logits, ones, open, tiny};

const ARCHITECTURES: &str = "llama qwen2 qwen2moe qwen3 qwen3moe qwen3vl qwen3vlmoe qwen3next qwen35 qwen35moe \
    qwen4exp gemma2 gemma3 gemma4 gpt-oss mistral3 phi3 deepseek2 glm4moe minimax-m2 muse-glimmer lfm2 lfm2moe lfm3 \
    nemotron_h nemotron_h_moe granite granitemoe granitehybrid smollm3 olmo2 gpt2 bert \
    nomic-bert modern-bert mpnet gemma-embedding";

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
    for architecture in ARCHITECTURES.split(' ') {
        // Nemotron has three kinds of layer.
        let layers = if architecture.starts_with("nemotron") { 3 } else { 2 };
        let whole = TinyModel { architecture, layers, biases: architecture == "llama", ..tiny() }.contents();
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
fn latent_attention_caches_only_the_latent_and_the_turned_key() {
    let cache = open(&contents("deepseek2")).unwrap().cache().full.clone();
    assert_eq!([cache.key_len, cache.value_len], [2 * (64 + 16), 0]);
}

#[test]
fn an_early_deepseek_file_gives_the_logits_of_todays() {
    let mut model = contents("deepseek2");
    let expected = logits(open(&model));
    for layer in 0..2 {
        let [keys, values, both] = ["k", "v", "kv"].map(|part| format!("blk.{layer}.attn_{part}_b.weight"));
        let by_latent = DType::F32.decode_to_vec(&model.tensors[&keys].data);
        let by_key: Vec<f32> = (0..by_latent.len())
            .map(|at| by_latent[at / 1024 * 1024 + at % 64 * 16 + at / 64 % 16])
            .collect();
        model.tensors[&keys] = floats(&[4, 16, 64], &by_key);
        join(&mut model, [&keys, &values], &both);
        model.tensors[&both].shape = vec![4 * 32, 64];
    }
    for key in ["attention.key_length_mla", "attention.value_length_mla", "expert_gating_func"] {
        model.metadata.remove(&format!("deepseek2.{key}"));
    }
    model.metadata.insert("deepseek2.attention.key_length", 32_u32);
    assert!(logits(open(&model)) == expected);
}

#[test]
fn an_early_qwen3_next_file_gives_the_logits_of_todays() {
    let mut model = contents("qwen3next");
    let expected = logits(open(&model));
    join(&mut model, ["blk.0.attn_qkv.weight", "blk.0.attn_gate.weight"], "blk.0.ssm_in.weight");
    let all = &mut model.tensors["blk.0.ssm_in.weight"];
    let heads: Vec<&[u8]> = all.data.chunks(all.data.len() / 12).collect();
    // Each key head's query and key, then its two value heads' values, and their gates.
    all.data = [0, 2, 4, 5, 8, 9, 1, 3, 6, 7, 10, 11].map(|head| heads[head]).concat().into();
    assert!(logits(open(&model)) == expected);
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
    let cases: [(&str, &str, Value, &str); 16] = [
        ("qwen3moe", "expert_used_count", 7_u32.into(), "7, but must be from 1 to 6"),
        ("qwen35", "ssm.group_count", 3_u32.into(), "3, but must be a divisor of the 4 heads"),
        ("qwen35", "ssm.conv_kernel", 1_u32.into(), "1, but must be at least 2"),
        ("gemma2", "attention.sliding_window", 0_u32.into(), "0"),
        ("gemma3", "attention.sliding_window_pattern", vec![true].into(), "[bool; 1]"),
        ("gemma4", "attention.shared_kv_layers", 1_u32.into(), "1, but must be few enough"),
        ("gpt-oss", "expert_count", 0_u32.into(), "0"),
        ("deepseek2", "expert_group_count", 4_u32.into(), "4, but must be a divisor of the 6 experts"),
        ("deepseek2", "rope.dimension_count", 32_u32.into(), "32, but must be from 1 to 31"),
        ("granitehybrid", "ssm.time_step_rank", 5_u32.into(), "5, but must be a divisor of the 64 channels"),
        ("lfm2", "shortconv.l_cache", 1_u32.into(), "1, but must be at least 2"),
        ("qwen3", "attention.head_count_kv", vec![2_u32, 0].into(), "[u32; 2], but must be from 1"),
        ("qwen4exp", "attention.compress_ratios", 3_u32.into(), "3, but must be one divisor of 4"),
        ("qwen4exp", "attention.compress_ratios", vec![0_u32; 2].into(), "all zeros"),
        ("qwen4exp", "ple.head_vocab_sizes", vec![0_u64, 5].into(), "[u64; 2], but must be positive"),
        ("qwen4exp", "ple.layers", vec![2_u32].into(), "[u32; 1], but must be among the 2 layers"),
    ];
    for (architecture, key, value, expected) in cases {
        let (mut model, key) = (contents(architecture), format!("{architecture}.{key}"));
        model.metadata.insert(&key, value);
        assert_refused(open(&model), &format!("the key {key} is {expected}"));
    }
}

#[test]
fn a_missing_or_misshapen_expert_is_named() {
    let mut folder = configured(json!({ "architectures": ["MixtralForCausalLM"] }));
    let name = |expert: usize| format!("model.layers.0.block_sparse_moe.experts.{expert}.w1.weight");
    folder.tensors.extend([0, 2].map(|expert| (name(expert), ones(&[48, 32]))));
    assert_refused(folder.open(), "expert 1 of model.layers.0.block_sparse_moe.experts.w1.weight is missing");
    folder.tensors.insert(name(1), ones(&[32, 32]));
    assert_refused(folder.open(), "experts.1.w1.weight differs in type or shape");
}
