//! The samplers as a chain. Each has its own tests beside it.

use std::collections::BTreeSet;

use kvern_engine::{Dry, Error, Penalties, Sampler, Sampling, Stage};
use kvern_files::Metadata;
use kvern_models::Model;
use kvern_models::testing::TinyModel;

use crate::open;

/// 300 draws, when the tokens from 10 on have these probabilities and the rest next to none.
fn draws(sampling: Sampling, probabilities: &[f32], history: &[u32]) -> Result<Vec<u32>, Error> {
    let (model, _folder) = open(&TinyModel { layers: 1, ..TinyModel::default() });
    let mut logits = vec![-100.0; model.config().vocabulary];
    logits[10..].iter_mut().zip(probabilities).for_each(|(logit, p)| *logit = p.ln());
    let mut sampler = Sampler::new(Sampling { seed: sampling.seed.or(Some(0)), ..sampling }, &model)?;
    (0..300).map(|_| sampler.sample(&logits, history)).collect()
}

fn drawn(sampling: Sampling, history: &[u32]) -> Vec<u32> {
    BTreeSet::from_iter(draws(sampling, &[0.4, 0.3, 0.2, 0.1], history).unwrap()).into_iter().collect()
}

#[test]
fn the_steps_apply_in_llama_cpps_order() {
    let base = Sampling::default;
    assert_eq!(drawn(base(), &[]), [10, 11, 12, 13]);
    // Top-p sees the probabilities that top-k leaves: 4/7 and 3/7.
    assert_eq!(drawn(Sampling { top_k: 2, top_p: 0.5, ..base() }, &[]), [10]);
    // The temperature comes after the filters.
    assert_eq!(drawn(Sampling { top_k: 0, min_p: 0.6, temperature: 100.0, ..base() }, &[]), [10, 11]);
    // Penalties come before top-k.
    let penalties = Penalties { presence: 1.0, ..Penalties::default() };
    assert_eq!(drawn(Sampling { penalties, top_k: 1, ..base() }, &[10]), [11]);
    // Temperature 0 takes the likeliest that the filters leave.
    assert_eq!(
        drawn(Sampling { xtc_probability: 1.0, xtc_threshold: 0.15, temperature: 0.0, ..base() }, &[]),
        [12]
    );
    assert_eq!(drawn(Sampling { typical: 0.1, temperature: 0.0, ..base() }, &[]), [11]);
}

#[test]
fn the_steps_apply_in_a_chosen_order() {
    let ordered = |order: &[Stage]| Sampling { order: order.into(), ..Sampling::default() };
    let hot = Sampling { min_p: 0.6, temperature: 100.0, ..ordered(&[Stage::Temperature, Stage::MinP]) };
    assert_eq!(drawn(hot, &[]), [10, 11, 12, 13]);
    let penalties = Penalties { presence: 9.0, ..Penalties::default() };
    let late = ordered(&[Stage::TopK, Stage::Penalties, Stage::Temperature]);
    assert_eq!(drawn(Sampling { penalties, top_k: 2, temperature: 0.0, ..late }, &[10, 11]), [10]);
}

#[test]
fn mirostat_and_adaptive_p_steer_to_their_targets() {
    let zipf = Vec::from_iter((1..=200).map(|rank| (rank as f32).powf(-1.1)));
    let probability =
        |&token: &u32| zipf.get((token as usize).wrapping_sub(10)).unwrap_or(&0.0) / zipf.iter().sum::<f32>();
    let mean = |sampling| draws(sampling, &zipf, &[]).unwrap().iter().map(probability).sum::<f32>() / 300.0;
    let plain = || Sampling { top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 1.0, ..Sampling::default() };
    for mirostat in [1, 2] {
        let [narrow, wide] =
            [1.0, 4.0].map(|mirostat_tau| mean(Sampling { mirostat, mirostat_tau, ..plain() }));
        assert!(narrow > 1.5 * wide, "{narrow} {wide}");
    }
    let [low, high] = [0.0, 0.9].map(|adaptive_target| mean(Sampling { adaptive_target, ..plain() }));
    assert!(high > 3.0 * low, "{low} {high}");
}

#[test]
fn a_seed_fixes_the_draws() {
    let with = |seed| draws(Sampling { seed: Some(seed), ..Sampling::default() }, &[0.5, 0.5], &[]).unwrap();
    assert_eq!(with(1), with(1));
    assert_ne!(with(1), with(2));
}

#[test]
fn no_bias_brings_back_a_token_that_the_model_suppresses() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut contents) = (folder.path().join("tiny.gguf"), TinyModel::default().contents());
    contents.metadata.insert("tokenizer.ggml.suppress_tokens", vec![10_i32, -1, 99_999]);
    contents.write(&path);
    let model = Model::open(path).unwrap();
    let mut logits = vec![0.0; model.config().vocabulary];
    (logits[10], logits[11]) = (2.0, 1.0);
    let sampling =
        Sampling { temperature: 0.0, logit_bias: vec![(10, f32::INFINITY)], ..Sampling::default() };
    assert_eq!(Sampler::new(sampling, &model).unwrap().sample(&logits, &[]).unwrap(), 11);
}

#[test]
fn biases_may_be_infinite() {
    let biased = |logit_bias| Sampling { logit_bias, ..Sampling::default() };
    assert_eq!(drawn(biased(vec![(10, f32::NEG_INFINITY)]), &[]), [11, 12, 13]);
    assert_eq!(drawn(biased(vec![(50, f32::INFINITY), (50, f32::INFINITY)]), &[]), [50]);
    assert_eq!(drawn(Sampling { ignore_eos: true, top_k: 1, ..biased(vec![(2, f32::INFINITY)]) }, &[]), [10]);

    assert!(matches!(
        draws(biased(vec![(9999, 1.0)]), &[], &[]),
        Err(Error::UnknownToken { token: 9999, .. })
    ));
    let everything = (0..267).map(|token| (token, f32::NEG_INFINITY)).collect();
    assert!(matches!(draws(biased(everything), &[], &[]), Err(Error::NothingToSample)));
}

#[test]
fn a_negative_dry_multiplier_rewards_a_run_of_any_length() {
    let dry = Dry { multiplier: -1.0, breakers: Vec::new(), ..Dry::default() };
    assert_eq!(drawn(Sampling { dry, min_p: 0.0, ..Sampling::default() }, &[12; 300]), [12]);
}

#[test]
fn a_models_keys_replace_the_defaults() {
    let mut metadata = Metadata::default();
    metadata.insert("general.sampling.temp", 0.6_f32);
    metadata.insert("general.sampling.top_k", 20_i32);
    metadata.insert("general.sampling.penalty_last_n", -1_i32);
    let penalties = Penalties { window: usize::MAX, ..Penalties::default() };
    metadata.insert("general.sampling.mirostat", 2_i32);
    metadata.insert("general.sampling.sequence", "temperature;top_k");
    let order = vec![Stage::Temperature, Stage::TopK];
    let expected =
        Sampling { temperature: 0.6, top_k: 20, penalties, mirostat: 2, order, ..Sampling::default() };
    assert_eq!(Sampling::from_metadata(&metadata).unwrap(), expected);

    metadata.insert("general.sampling.top_p", f32::NAN);
    assert!(Sampling::from_metadata(&metadata).unwrap_err().to_string().contains("general.sampling.top_p"));
}

#[test]
fn the_default_chain_never_copies_the_row() {
    let (model, _folder) = open(&TinyModel { layers: 1, ..TinyModel::default() });
    let mut sampler = Sampler::new(Sampling::default(), &model).unwrap();
    let mut rng = fastrand::Rng::with_seed(4);
    let logits: Vec<f32> = (0..128_256).map(|_| 20.0 * rng.f32()).collect();
    let mut bytes =
        || allocation_counter::measure(|| assert!(sampler.sample(&logits, &[]).is_ok())).bytes_total;
    assert!(bytes() < 4096);
    assert_eq!(bytes(), 0);
}
