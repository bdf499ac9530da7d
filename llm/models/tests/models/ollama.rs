//! Ollama's variants of GGUF give what the usual file gives, or are refused as such.

use kvern_files::{Strings, Value};
use kvern_models::ModelFiles;
use kvern_models::testing::{Contents, TinyModel};
use kvern_text::EncodeOptions;

use crate::{assert_refused, logits, ones, open, tiny};

/// A tiny model with more keys under its architecture's prefix.
fn model(architecture: &'static str, keys: &[(&str, Value)]) -> Contents {
    let mut contents = TinyModel { architecture, ..tiny() }.contents();
    for (key, value) in keys {
        contents.metadata.insert(format!("{architecture}.{key}"), value.clone());
    }
    contents
}

fn encode(contents: &Contents, text: &str) -> Vec<u32> {
    let folder = tempfile::tempdir().unwrap();
    contents.write(&folder.path().join("M"));
    let tokenizer = ModelFiles::open(folder.path().join("M")).unwrap().into_tokenizer().unwrap();
    tokenizer.encode(text, EncodeOptions { add_bos: true, parse_special: false })
}

#[test]
fn gemma_4_keeps_its_bos_and_gains_no_space() {
    let mut contents = model("gemma4", &[]);
    let metadata = &mut contents.metadata;
    metadata.insert("tokenizer.ggml.model", "llama");
    metadata.insert("tokenizer.ggml.pre", "gemma4");
    metadata.insert("tokenizer.ggml.tokens", Strings::from_iter(["<bos>", "▁", "<eos>", "a", "b", "ab"]));
    metadata.insert("tokenizer.ggml.token_type", vec![3, 1, 3, 1, 1, 1]);
    metadata.insert("tokenizer.ggml.merges", Strings::from_iter(["a b"]));
    assert_eq!(encode(&contents, "ab a"), [0, 5, 1, 3]);
}

#[test]
fn gemma_4_has_other_names_for_its_experts_scales_and_its_vision_tower() {
    let experts = [("expert_count", 4_u32.into()), ("expert_used_count", 2_u32.into())];
    let (mut usual, width) = (model("gemma4", &experts), tiny().width as usize);
    let donor = TinyModel { architecture: "qwen3moe", ..tiny() }.contents();
    usual.metadata.insert("gemma4.expert_count", 6_u32);
    usual.tensors.extend(
        donor
            .tensors
            .into_iter()
            .filter(|(name, _)| name.contains("_exps.") || name.contains("ffn_gate_inp")),
    );
    for layer in 0..2 {
        for name in [
            "ffn_gate_inp.scale",
            "pre_ffw_norm_2.weight",
            "post_ffw_norm_1.weight",
            "post_ffw_norm_2.weight",
        ] {
            usual.tensors.insert(format!("blk.{layer}.{name}"), ones(&[width]));
        }
    }
    let mut variant = usual.clone();
    let scales = variant.tensors.shift_remove("blk.0.ffn_down_exps.scale").unwrap();
    variant.tensors.insert("blk.0.ffn_gate_inp.per_expert_scale".into(), scales);
    variant.tensors.insert("model.vision_tower.std_bias".into(), ones(&[4]));
    assert!(logits(open(&variant)) == logits(open(&usual)));
}

#[test]
fn each_key_for_rope_acts_as_the_usual_one() {
    for (architecture, theirs, usual, value) in [
        ("mistral3", "rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast", 2.0_f32),
        ("mistral3", "rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow", 0.1),
        ("mistral3", "rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier", 1.0),
        ("mistral3", "rope.scaling_beta", "attention.temperature_scale", 0.5),
        ("gemma3", "rope.local.freq_base", "rope.freq_base_swa", 500.0),
    ] {
        let with = |key: &str| {
            let keys = [
                ("rope.scaling.type", "yarn".into()),
                ("rope.scaling.factor", 4_f32.into()),
                ("rope.scaling.original_context_length", 64_u32.into()),
                (key, value.into()),
            ];
            logits(open(&model(architecture, &keys)))
        };
        assert!(with(theirs) == with(usual) && with(theirs) != with("novel"), "{theirs}");
    }
    let unscaled = [("rope.scaling.type", "".into()), ("rope.scaling.factor", 0_f32.into())];
    assert!(logits(open(&model("mistral3", &unscaled))) == logits(open(&model("mistral3", &[]))));
}

#[test]
fn a_missing_pre_tokenizer_is_supplied_only_where_it_is_known() {
    let mut llama_3 = model("llama", &[]);
    let mut tokens = llama_3.metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().clone();
    (tokens.len()..128_009).for_each(|id| tokens.push(&format!("<{id}>")));
    tokens.push("<|eot_id|>");
    llama_3.metadata.insert("tokenizer.ggml.tokens", tokens);
    llama_3.metadata.remove("tokenizer.ggml.token_type");

    let folder = tempfile::tempdir().unwrap();
    for (mut contents, expected) in
        [(llama_3, "llama-bpe"), (model("mistral3", &[]), "tekken"), (model("llama", &[]), "default")]
    {
        contents.metadata.insert("tokenizer.ggml.pre", "default");
        contents.write(&folder.path().join(expected));
        let checkpoint = ModelFiles::open(folder.path().join(expected)).unwrap();
        assert_eq!(checkpoint.metadata().require::<&str>("tokenizer.ggml.pre").unwrap(), expected);
    }
}

#[test]
fn what_renaming_cannot_mend_is_refused_as_a_variant() {
    let with = |mut contents: Contents, key: &str, value: Value| {
        contents.metadata.insert(key, value);
        contents
    };
    let mut embedder = model("gemma3", &[]);
    embedder.tensors.insert("dense.0.weight".into(), ones(&[4, 4]));
    let unscaled = [("rope.local.freq_base", 1e4_f32.into()), ("context_length", 131_072_u32.into())];
    let text = Strings::from_iter(["A", "A"]).into();
    for (contents, marker) in [
        (model("gemma3", &[("rope.global.freq_base", 1e6_f32.into())]), "gemma3.rope.global.freq_base"),
        (model("gemma3", &[("mm.tokens_per_image", 256_u32.into())]), "gemma3.mm.tokens_per_image"),
        (model("gemma3", &unscaled), "gemma3.rope.local.freq_base"),
        (embedder, "dense.0.weight"),
        (model("qwen35", &[("ssm.v_head_reordered", true.into())]), "qwen35.ssm.v_head_reordered"),
        (model("qwen35moe", &[("rope.mrope_interleaved", true.into())]), "qwen35moe.rope.mrope_interleaved"),
        (model("mistral3", &[("rope.scaling.mscale", 2_f32.into())]), "mistral3.rope.scaling.mscale"),
        (with(model("gpt-oss", &[]), "general.architecture", "gptoss".into()), "gptoss"),
        (with(model("bert", &[]), "tokenizer.ggml.precompiled_charsmap", text), "precompiled_charsmap"),
    ] {
        assert_refused(open(&contents), "Ollama's variant");
        assert_refused(open(&contents), marker);
    }
}
