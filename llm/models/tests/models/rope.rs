//! Each kind of RoPE scaling, against the frequencies that transformers computes.

use kvern_models::testing::Contents;
use kvern_models::{Model, ModelFiles, RopeOverrides};
use serde_json::{Value, json};

use crate::{configured, distance, edited, floats, logits, tiny};

/// From `LlamaRotaryEmbedding` in transformers 5.27, for heads of 16 and a context of 1,024: what each
/// plain frequency of base 10,000 is divided by, and `attention_scaling`.
type Expected = ([f32; 8], f32);

const PLAIN: Expected = ([1.0; 8], 1.0);
const LINEAR_4: Expected = ([4.0; 8], 1.0);
const BASE_500: Expected =
    ([1.0, 0.687656, 0.472871, 0.325172, 0.223607, 0.153765, 0.105737, 0.0727108], 1.0);
const LLAMA_3: Expected = ([1.0, 1.0, 2.33912, 8.0, 8.0, 8.0, 8.0, 8.0], 1.0);
const YARN_4_FROM_256: Expected = ([1.0, 1.23077, 1.6, 2.28571, 4.0, 4.0, 4.0, 4.0], 1.138629);
const YARN_WITH_BETAS: Expected = ([1.0, 1.0, 1.0, 1.6, 4.0, 4.0, 4.0, 4.0], 0.9);
const YARN_WITH_MSCALE: Expected = ([1.0, 1.0, 1.23077, 1.6, 2.28571, 4.0, 4.0, 4.0], 1.194465);

/// The logits of a file that spells out the divisors, and carries the magnitude in its queries and keys.
fn spelled_out((divisors, magnitude): Expected) -> Vec<f32> {
    logits(edited(|contents| {
        contents.tensors.insert("rope_freqs.weight".into(), floats(&[8], &divisors));
        for (name, tensor) in &mut contents.tensors {
            if name.contains("attn_q") || name.contains("attn_k") {
                let values = tensor.dtype.decode_to_vec(&tensor.data);
                *tensor =
                    floats(&tensor.shape, &Vec::from_iter(values.iter().map(|value| value * magnitude)));
            }
        }
    }))
}

/// The logits must match one of the cases, and be far from every other.
#[track_caller]
fn assert_matches(found: &[f32], expected: Expected) {
    for case in [PLAIN, LINEAR_4, BASE_500, LLAMA_3, YARN_4_FROM_256, YARN_WITH_BETAS, YARN_WITH_MSCALE] {
        let distance = distance(found, &spelled_out(case));
        assert!(if case == expected { distance < 0.005 } else { distance > 0.2 }, "{distance} from {case:?}");
    }
}

fn yarn_4_from_256() -> Value {
    json!({ "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256 })
}

#[test]
fn config_json_means_what_it_does_in_transformers() {
    let llama3 = json!({
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 128,
    });
    let betas =
        json!({ "type": "yarn", "factor": 4, "beta_fast": 8, "beta_slow": 2, "attention_factor": 0.9 });
    let mscale = json!({ "type": "yarn", "factor": 4, "mscale": 2, "mscale_all_dim": 0.5 });
    for (changes, expected) in [
        (json!({ "rope_theta": 500 }), BASE_500),
        (json!({ "rope_parameters": { "rope_type": "default", "rope_theta": 500 } }), BASE_500),
        (json!({ "rope_scaling": { "type": "linear", "factor": 4 } }), LINEAR_4),
        (json!({ "rope_scaling": llama3 }), LLAMA_3),
        (json!({ "rope_parameters": yarn_4_from_256() }), YARN_4_FROM_256),
        (json!({ "rope_scaling": betas }), YARN_WITH_BETAS),
        (json!({ "rope_scaling": mscale }), YARN_WITH_MSCALE),
    ] {
        assert_matches(&logits(configured(changes).open()), expected);
    }
}

#[test]
fn a_factor_with_no_type_is_linear() {
    for key in ["llama.rope.scaling.factor", "llama.rope.scale_linear"] {
        assert_matches(&logits(edited(|contents| drop(contents.metadata.insert(key, 4_f32)))), LINEAR_4);
    }
}

#[test]
fn overrides_replace_the_settings_of_the_model() {
    let none = RopeOverrides::default;
    let yarn = RopeOverrides { scaling: Some("yarn".into()), original_context: Some(256), ..none() };
    let folder = tempfile::tempdir().unwrap();
    let (plain, scaled) = (folder.path().join("plain.gguf"), json!({ "rope_scaling": yarn_4_from_256() }));
    let (mut contents, scaled) = (tiny().contents(), configured(scaled).write());
    contents.metadata.insert("llama.rope.scaling.type", "none");
    contents.write(&plain);

    for (path, overrides, expected) in [
        (&*plain, RopeOverrides { base: Some(500.0), ..none() }, BASE_500),
        (&plain, RopeOverrides { factor: Some(4.0), ..none() }, LINEAR_4),
        (&plain, RopeOverrides { factor: Some(4.0), ..yarn }, YARN_4_FROM_256),
        (scaled.path(), RopeOverrides { scaling: Some("none".into()), ..none() }, PLAIN),
    ] {
        let mut checkpoint = ModelFiles::open(path).unwrap();
        checkpoint.override_rope(&overrides);
        assert_matches(&logits(Model::new(checkpoint)), expected);
    }
}

#[test]
fn yarn_attn_factor_counts_only_where_it_is_known_to_be_transformers_setting() {
    let converted = |truncate: Option<bool>| {
        logits(edited(|Contents { metadata, .. }| {
            metadata.insert("llama.rope.scaling.type", "yarn");
            metadata.insert("llama.rope.scaling.factor", 4_f32);
            metadata.insert("llama.rope.scaling.original_context_length", 256_u32);
            metadata.insert("llama.rope.scaling.yarn_attn_factor", 0.878_f32);
            if let Some(truncate) = truncate {
                metadata.insert("llama.rope.scaling.yarn_truncate", truncate);
            }
        }))
    };
    assert_matches(&converted(None), YARN_4_FROM_256);
    assert!(distance(&converted(Some(true)), &spelled_out((YARN_4_FROM_256.0, 0.878))) < 0.005);
}
