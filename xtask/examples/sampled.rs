//! `sampled CASE` samples from given logits, for `test_samplers.py`, which writes that JSON file.
//!
//! For each seed and each row, it prints the token that was drawn and the chance that every token had.

use std::error::Error;

use kvern_engine::{Sampler, Sampling, Stage};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    rows: Vec<Vec<f32>>,
    seeds: u64,
    samplers: Vec<String>,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    typical_p: f32,
    top_n_sigma: f32,
    dynatemp: [f32; 2],
    adaptive: [f32; 2],
    mirostat: (usize, f32, f32),
}

fn main() -> Result<(), Box<dyn Error>> {
    let case: Case = serde_json::from_slice(&std::fs::read(std::env::args().nth(1).ok_or("name a case")?)?)?;
    let folder = tempfile::tempdir()?;
    let model = Model::open(TinyModel::default().write_in(folder.path()))?;
    let mut sampling = Sampling {
        order: case.samplers.iter().filter_map(|name| Stage::named(name)).collect(),
        temperature: case.temperature,
        top_k: case.top_k,
        top_p: case.top_p,
        min_p: case.min_p,
        typical: case.typical_p,
        top_n_sigma: case.top_n_sigma,
        seed: Some(0),
        ..Sampling::default()
    };
    [sampling.dynatemp_range, sampling.dynatemp_exponent] = case.dynatemp;
    [sampling.adaptive_target, sampling.adaptive_decay] = case.adaptive;
    (sampling.mirostat, sampling.mirostat_tau, sampling.mirostat_eta) = case.mirostat;

    let first = Sampler::new(sampling, &model)?;
    for seed in 0..case.seeds {
        let (mut sampler, mut steps) = (first.fork(seed as usize), Vec::new());
        for row in &case.rows {
            assert_eq!(row.len(), model.config().vocabulary);
            steps.push((sampler.sample(row, &[])?, Vec::from_iter(sampler.distribution())));
        }
        println!("{}", serde_json::to_string(&steps)?);
    }
    Ok(())
}
