//! A token's logits have the same bits however it was computed, and they are the right ones.

use kvern_engine::{BatchEntry, Engine, Options, Rows};
use kvern_models::testing::TinyModel;
use kvern_plan::Reference;
use kvern_quant::DType;

use crate::{all_logits, on_cpu, open, random_tokens};

const PROMPT_LEN: usize = 613;

fn options(cache: DType) -> Options {
    Options { sequences: 2, outputs: 512, key_type: cache, value_type: cache, ..Options::default() }
}

/// Feeds `prompt` in ragged steps shared with `other`, which comes first, so that their pages interleave.
fn batched(engine: &mut Engine, prompt: &[u32], other: &[u32]) -> Vec<f32> {
    let (neighbour, sequence) = (engine.open().unwrap(), engine.open().unwrap());
    let mut all = Vec::new();
    for (ours, theirs) in [(1, 1), (40, 1), (1, 70), (3, 2), (150, 33)].into_iter().cycle() {
        let (rest, others) =
            (&prompt[engine.tokens(sequence).len()..], &other[engine.tokens(neighbour).len()..]);
        if rest.is_empty() {
            break;
        }
        let tokens = &rest[..ours.min(rest.len())];
        let entries = [
            BatchEntry { sequence: neighbour, tokens: &others[..theirs], logits: Rows::Last },
            BatchEntry { sequence, tokens, logits: Rows::Range(0..tokens.len()) },
        ];
        all.extend(engine.step(&entries).unwrap().skip(1).flatten());
    }
    engine.close(neighbour);
    engine.close(sequence);
    all
}

fn repeats(architecture: &'static str, dtype: DType, cache: DType) {
    let (model, _folder) = open(&TinyModel { architecture, dtype, ..TinyModel::default() });
    let (prompt, other) = (random_tokens(&model, 1, PROMPT_LEN), random_tokens(&model, 2, PROMPT_LEN));
    let vocabulary = model.config().vocabulary;
    let mut engine = on_cpu(&model, 1, &options(cache));
    let sequence = engine.open().unwrap();
    let expected = all_logits(&mut engine, sequence, &prompt, 512);
    assert_eq!(expected.len(), PROMPT_LEN * vocabulary);

    for threads in [1, 2, 3] {
        let check = |how: &str, logits: &[f32], first_token: usize| {
            let expected = &expected[first_token * vocabulary..];
            assert_eq!(logits.len(), expected.len());
            let differs = logits.iter().zip(expected).position(|(a, b)| a.to_bits() != b.to_bits());
            let token = differs.map(|index| first_token + index / vocabulary);
            assert_eq!(
                token, None,
                "{architecture}, {dtype} weights, {cache} cache, {threads} threads, {how}"
            );
        };
        let mut engine = on_cpu(&model, threads, &options(cache));
        check("batched", &batched(&mut engine, &prompt, &other), 0);

        let sequence = engine.open().unwrap();
        for chunk in [1, 7, 512] {
            engine.truncate(sequence, 0);
            check(&format!("chunks of {chunk}"), &all_logits(&mut engine, sequence, &prompt, chunk), 0);
        }

        engine.truncate(sequence, 0);
        engine.checkpoint_at(sequence, 301);
        engine.feed(sequence, &[&prompt[..301], &other[..400]].concat()).unwrap();
        for (how, common) in [("cached", 301), ("fully cached", PROMPT_LEN - 1)] {
            let rest = engine.reuse_prefix(sequence, &prompt).unwrap();
            let computed = if engine.state_bytes() > 0 { common / 32 * 32 } else { common };
            check(how, &all_logits(&mut engine, sequence, rest, 512), computed);
        }
    }
}

#[test]
fn an_f32_cache_gives_the_same_bits() {
    repeats("llama", DType::F32, DType::F32);
    repeats("llama", DType::Q4_K, DType::F32);
}

#[test]
fn a_sliding_model_gives_the_same_bits() {
    repeats("gemma3", DType::Q8_0, DType::F16);
}

#[test]
fn a_recurrent_model_gives_the_same_bits() {
    repeats("qwen35", DType::Q8_0, DType::F16);
}

#[test]
fn mamba_and_short_convolutions_give_the_same_bits() {
    repeats("granitehybrid", DType::Q8_0, DType::F16);
    repeats("lfm2", DType::Q8_0, DType::F16);
}

#[test]
fn latent_attention_gives_the_same_bits() {
    repeats("deepseek2", DType::Q8_0, DType::F16);
}

#[test]
fn sparse_attention_and_ngrams_give_the_same_bits() {
    repeats("qwen4exp", DType::Q8_0, DType::F16);
}

#[test]
fn a_mixture_of_experts_gives_the_same_bits() {
    repeats("qwen3moe", DType::Q8_0, DType::F16);
}

#[test]
fn sliding_layers_with_sinks_and_experts_give_the_same_bits() {
    repeats("gpt-oss", DType::Q4_0, DType::F16);
}

/// The root mean square of the differences from the reference interpreter, as a share of the logits'.
fn error(dtype: DType, cache: DType) -> f32 {
    let (model, _folder) = open(&TinyModel { dtype, biases: true, ..TinyModel::default() });
    let prompt = random_tokens(&model, 3, 70);
    let options = Options { context: Some(prompt.len()), ..options(cache) };
    let engines = [on_cpu(&model, 2, &options), Engine::new(&model, &Reference, &options).unwrap()];
    let [found, expected] = engines.map(|mut engine| {
        let sequence = engine.open().unwrap();
        all_logits(&mut engine, sequence, &prompt, 67)
    });
    let differences: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    (differences / expected.iter().map(|logit| logit.powi(2)).sum::<f32>()).sqrt()
}

#[test]
fn a_bf16_cache_gives_the_same_bits_and_agrees_with_the_reference() {
    repeats("llama", DType::F16, DType::BF16);
    let error = error(DType::F32, DType::BF16);
    assert!(error < 0.01, "{error}");
}

macro_rules! for_each_weight_type {
    ($($name:ident: $dtype:ident),*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn gives_the_same_bits() {
                repeats("llama", DType::$dtype, DType::F16);
            }

            #[test]
            fn agrees_with_the_reference() {
                // Against quantised weights, the CPU rounds activations to 8 bits.
                let (wide, narrow) = if DType::$dtype.is_quantised() { (0.06, 0.06) } else { (1e-4, 2e-3) };
                let errors = (error(DType::$dtype, DType::F32), error(DType::$dtype, DType::F16));
                assert!(errors.0 < wide && errors.1 < narrow, "{errors:?}");
            }
        })*

        #[test]
        fn every_weight_type_is_covered() {
            let covered = [DType::I32, $(DType::$dtype),*];
            assert!(DType::ALL.iter().all(|dtype| covered.contains(dtype)));
        }
    };
}

for_each_weight_type!(
    f32: F32, f16: F16, bf16: BF16, q8_0: Q8_0, q4_0: Q4_0, q5_0: Q5_0, q4_k: Q4_K, q5_k: Q5_K, q6_k: Q6_K,
    q4_1: Q4_1, q5_1: Q5_1, q2_k: Q2_K, q3_k: Q3_K, mxfp4: MXFP4, iq4_nl: IQ4_NL, iq4_xs: IQ4_XS, iq3_s: IQ3_S,
    iq3_xxs: IQ3_XXS, iq2_s: IQ2_S, iq2_xs: IQ2_XS, iq2_xxs: IQ2_XXS, iq1_m: IQ1_M, iq1_s: IQ1_S,
    nvfp4: NVFP4, q1_0: Q1_0, q2_0: Q2_0, f8_e4m3: F8_E4M3
);
