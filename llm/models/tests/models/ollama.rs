//! Ollama's variants of GGUF give what the usual file gives.

use kvern_files::{Metadata, StoredTensor, Strings, TensorSource, Value};
use kvern_models::ModelFiles;
use kvern_models::testing::{Contents, TinyModel};
use kvern_text::EncodeOptions;

use crate::{assert_refused, distance, floats, logits, ones, open, tiny};

/// A tiny model with more keys under its architecture's prefix.
fn model(architecture: &'static str, keys: &[(&str, Value)]) -> Contents {
    let mut contents = TinyModel { architecture, ..tiny() }.contents();
    for (key, value) in keys {
        contents.metadata.insert(format!("{architecture}.{key}"), value.clone());
    }
    contents
}

/// Replaces parts of the names of keys and tensors, and of the architecture.
fn renamed(usual: &Contents, changes: &[(&str, &str)]) -> Contents {
    let rename = |name: &str| changes.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
    let mut metadata = Metadata::default();
    usual.metadata.iter().for_each(|(key, value)| _ = metadata.insert(rename(key), value.clone()));
    metadata
        .insert("general.architecture", &*rename(usual.metadata.require("general.architecture").unwrap()));
    let tensors = usual.tensors.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect();
    Contents { metadata, tensors }
}

#[track_caller]
fn assert_same_logits(variant: &Contents, usual: &Contents) {
    assert!(logits(open(variant)) == logits(open(usual)));
}

fn files(contents: &Contents) -> ModelFiles {
    let folder = tempfile::tempdir().unwrap();
    contents.write(&folder.path().join("M"));
    ModelFiles::open(folder.path().join("M")).unwrap()
}

fn encode(contents: &Contents, text: &str) -> Vec<u32> {
    let tokenizer = files(contents).into_tokenizer().unwrap();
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
    assert_same_logits(&variant, &usual);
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
fn gemma_3_gets_its_unsaid_settings_and_a_template_and_loses_a_token_without_an_embedding() {
    let said = [("context_length", 131_072_u32.into()), ("rope.freq_base_swa", 500_f32.into())];
    let unsaid = [
        ("rope.scaling.type", "linear".into()),
        ("rope.scaling.factor", 8_f32.into()),
        ("attention.layer_norm_rms_epsilon", 1e-6_f32.into()),
    ];
    let usual = model("gemma3", &[&said[..], &unsaid].concat());
    let mut variant =
        renamed(&usual, &[("freq_base_swa", "local.freq_base"), ("rope.freq", "rope.global.freq")]);
    unsaid.iter().for_each(|(key, _)| _ = variant.metadata.remove(&format!("gemma3.{key}")));
    variant.tensors.insert("v.blk.0.attn_q.weight".into(), ones(&[4, 4]));
    let metadata = &mut variant.metadata;
    let mut tokens = metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().clone();
    tokens.push("<image_soft_token>");
    metadata.insert("tokenizer.ggml.tokens", tokens);
    metadata.remove("tokenizer.chat_template");
    assert_same_logits(&variant, &usual);
    assert!(
        files(&variant)
            .metadata()
            .require::<&str>("tokenizer.chat_template")
            .unwrap()
            .contains("<end_of_turn>")
    );
}

#[test]
fn embedding_gemma_is_called_gemma_3() {
    let usual = model("gemma-embedding", &[("attention.sliding_window_pattern", 6_u32.into())]);
    let names =
        [("gemma-embedding", "gemma3"), ("dense_2.", "dense.0."), ("dense_3.", "dense.1."), ("_feat", "_no")];
    assert_same_logits(&renamed(&usual, &names), &usual);
}

#[test]
fn gpt_oss_has_other_names_and_may_interleave_gate_and_up() {
    let yarn = [
        ("rope.scaling.type", "yarn".into()),
        ("rope.scaling.factor", 4_f32.into()),
        ("rope.scaling.original_context_length", 64_u32.into()),
    ];
    let usual = TinyModel { architecture: "gpt-oss", biases: true, ..tiny() }.contents();
    let usual = Contents { metadata: model("gpt-oss", &yarn).metadata, ..usual };
    let names = [
        ("gpt-oss", "gptoss"),
        ("attn_output", "attn_out"),
        ("post_attention_norm", "ffn_norm"),
        ("attn_sinks.weight", "attn_sinks"),
    ];
    let mut variant = renamed(&usual, &names);
    variant.metadata.remove("gptoss.rope.scaling.type");
    assert_same_logits(&variant, &usual);

    for parameter in ["weight", "bias"] {
        let name = |part: &str| format!("blk.0.ffn_{part}_exps.{parameter}");
        let [gate, up] = ["gate", "up"].map(|part| variant.tensors.shift_remove(&name(part)).unwrap());
        let (mut shape, row) = (gate.shape.clone(), gate.data.len() / gate.shape[0] / gate.shape[1]);
        shape[1] *= 2;
        let rows = gate.data.chunks(row).zip(up.data.chunks(row)).flat_map(|(gate, up)| [gate, up].concat());
        variant
            .tensors
            .insert(name("gate_up"), StoredTensor { shape, data: Vec::from_iter(rows).into(), ..gate });
    }
    assert_same_logits(&variant, &usual);
}

#[test]
fn qwen_3_5_lists_its_recurrent_layers_as_having_no_heads() {
    for architecture in ["qwen35", "qwen35moe", "qwen3next"] {
        let usual = model(architecture, &[("rope.dimension_sections", vec![3, 3, 2, 0].into())]);
        let own = [
            ("attention.head_count_kv", vec![0_u32, 2].into()),
            ("rope.dimension_sections", vec![3, 3, 2].into()),
            ("rope.mrope_interleaved", true.into()),
            ("ssm.v_head_reordered", true.into()),
        ];
        let mut variant = renamed(&model(architecture, &own), &[("ssm_dt.bias", "ssm_dt")]);
        variant.tensors.insert("mtp.layers.1.attn_norm.weight".into(), ones(&[32]));
        assert_same_logits(&variant, &usual);
    }
    assert_refused(open(&model("qwen35", &[("ssm.v_head_reordered", false.into())])), "v_head_reordered");
}

#[test]
fn a_draft_head_is_as_in_transformers() {
    let usual = TinyModel { architecture: "qwen35moe", ..tiny() }.with_draft_head();
    let names = [
        ("blk.2.nextn.eh_proj", "mtp.fc"),
        ("blk.2.nextn.enorm", "mtp.pre_fc_norm_embedding"),
        ("blk.2.nextn.hnorm", "mtp.pre_fc_norm_hidden"),
        ("blk.2.nextn.shared_head_norm", "mtp.norm"),
        ("blk.2.", "mtp.layers.0."),
    ];
    let mut variant = renamed(&usual, &names);
    variant.metadata.remove("qwen35moe.nextn_predict_layers");
    variant.metadata.insert("qwen35moe.block_count", 2_u32);
    for (_, norm) in
        variant.tensors.iter_mut().filter(|(name, _)| name.starts_with("mtp.") && name.contains("norm"))
    {
        let weights = norm.dtype.decode_to_vec(&norm.data);
        *norm = floats(&norm.shape, &Vec::from_iter(weights.iter().map(|weight| weight - 1.0)));
    }
    let stack = variant.tensors.shift_remove("mtp.layers.0.ffn_up_exps.weight").unwrap();
    for (number, values) in
        stack.dtype.decode_to_vec(&stack.data).chunks(stack.shape[1] * stack.shape[2]).enumerate()
    {
        let name = format!("mtp.layers.0.mlp.experts.{number}.up_proj.weight");
        variant.tensors.insert(name, floats(&stack.shape[1..], values));
    }

    let model = open(&variant).unwrap();
    assert!(model.has_draft_head());
    for (name, expected) in &usual.tensors {
        let [found, expected] =
            [&model.tensor(name).unwrap(), expected].map(|it| it.dtype.decode_to_vec(&it.data));
        assert!(distance(&found, &expected) < 1e-6, "{name}");
    }
}

#[test]
fn glm_4_7_flash_has_the_lengths_of_heads_where_those_of_the_cache_belong() {
    let groups = [("expert_group_count", 1_u32.into()), ("expert_group_used_count", 1_u32.into())];
    let usual = model("deepseek2", &groups);
    let names = [("deepseek2", "glm4moelite"), ("_length_mla", "_length"), ("expert_group", "novel")];
    assert_same_logits(&renamed(&usual, &names), &usual);
}

#[test]
fn lfm_2_and_nemotron_have_other_names() {
    let latents =
        [("ffn_latent_down", "ffn_latent_in"), ("ffn_latent_up", "ffn_latent_out"), ("moe_latent", "novel")];
    for (architecture, names) in [
        ("lfm2", &[("token_embd_norm", "output_norm")][..]),
        ("nemotron_h", &[("nemotron_h", "nemotron_h_omni")]),
        ("nemotron_h_moe", &[("nemotron_h_moe", "nemotron_h_omni")]),
        ("nemotron_h_moe", &latents),
    ] {
        let usual = TinyModel { architecture, layers: 3, ..tiny() }.contents();
        assert_same_logits(&renamed(&usual, names), &usual);
    }
}

#[test]
fn olmo_3_gives_yarns_whole_magnitude() {
    let yarn = [
        ("rope.scaling.type", "yarn".into()),
        ("rope.scaling.factor", 4_f32.into()),
        ("rope.scaling.original_context_length", 64_u32.into()),
        ("rope.scaling.yarn_attn_factor", 1.5_f32.into()),
        ("rope.scaling.yarn_truncate", true.into()),
    ];
    let usual = model("olmo2", &yarn);
    let names = [("olmo2", "olmo3"), ("yarn_attn_factor", "attn_factor"), ("yarn_truncate", "novel")];
    assert_same_logits(&renamed(&usual, &names), &usual);
}

#[test]
fn qwen_3_vl_has_three_sections_under_another_key() {
    let usual = model("qwen3vl", &[("rope.dimension_sections", vec![3, 3, 2, 0].into())]);
    let own = [("rope.mrope_section", vec![3, 3, 2].into()), ("rope.scaling.type", "mrope".into())];
    let mut variant = model("qwen3vl", &own);
    variant.tensors.insert("v.blk.0.attn_q.weight".into(), ones(&[4, 4]));
    assert_same_logits(&variant, &usual);
}

#[test]
fn a_character_map_may_be_in_base64() {
    const MAP: &str = "tokenizer.ggml.precompiled_charsmap";
    let mut variant = model("bert", &[]);
    variant.metadata.insert(MAP, Strings::from_iter(["A", "Q", "I", "D"]));
    assert_eq!(files(&variant).metadata().value(MAP), Some(&vec![1_u8, 2, 3].into()));
}
