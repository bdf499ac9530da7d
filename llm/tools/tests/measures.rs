//! Perplexity and benchmarks on tiny random models.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{Engine, Options};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_tools::bench::{self, Test};
use kvern_tools::{Error, perplexity};
use tempfile::TempDir;

const TEXT: &str = "A quern grinds grain between two stones, and the upper one turns.";

/// A model that wants BOS, and the folder that holds its file.
fn open(seed: u64) -> (Model, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tiny.gguf");
    let mut contents = TinyModel { seed, layers: 1, ..TinyModel::default() }.contents();
    contents.metadata.insert("tokenizer.ggml.add_bos_token", true);
    contents.write(&path);
    (Model::open(path).unwrap(), folder)
}

fn engine(model: &Model, options: &Options) -> Engine {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    Engine::new(model, &*backend, options).unwrap()
}

/// The distribution of the token after `tokens`, computed from nothing.
fn next_token(engine: &mut Engine, tokens: &[u32]) -> Vec<f64> {
    let sequence = engine.open().unwrap();
    let logits = engine.feed(sequence, tokens).unwrap();
    let weights: Vec<f64> = logits.iter().map(|&logit| f64::from(logit).exp()).collect();
    engine.close(sequence);
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

#[test]
fn chunks_are_whole_and_start_with_bos() {
    let (model, _folder) = open(0);
    let tokens = model.tokenizer().encode("0123456789ABC", Default::default());
    let chunks = perplexity::chunks(model.tokenizer(), "0123456789ABC", 6).unwrap();
    assert_eq!(chunks, [[&[0], &tokens[..5]].concat(), [&[0], &tokens[6..11]].concat()]);

    let chunks_of = |context| perplexity::chunks(model.tokenizer(), "0123", context);
    assert!(matches!(chunks_of(6), Err(Error::ShortText { tokens: 5, context: 6 })));
    assert!(matches!(chunks_of(4), Err(Error::ShortContext { .. })));
}

#[test]
fn a_score_is_its_definition_over_the_second_half_of_each_chunk() {
    let ((model, _folder), (other, _other_folder)) = (open(0), open(1));
    let options = Options { chunk: 4, outputs: 3, ..Options::default() };
    let (mut ours, mut reference) = (engine(&model, &options), engine(&other, &options));
    let chunks = perplexity::chunks(model.tokenizer(), TEXT, 17).unwrap();

    let (mut surprise, mut divergence, mut count) = (0.0, 0.0, 0.0);
    for (chunk, target) in chunks.iter().flat_map(|chunk| (9..17).map(move |target| (chunk, target))) {
        let [p, q] = [&mut reference, &mut ours].map(|engine| next_token(engine, &chunk[..target]));
        surprise -= q[chunk[target] as usize].ln();
        divergence += p.iter().zip(q).map(|(p, q)| p * (p / q).ln()).sum::<f64>();
        count += 1.0;
    }
    let mut reports = 0;
    let score = perplexity::score(&mut ours, Some(&mut reference), &chunks, |_| reports += 1).unwrap();
    assert_eq!((reports, chunks.len()), (3, 3));
    assert!((score.perplexity().value.ln() - surprise / count).abs() < 1e-5);
    assert!((score.divergence().unwrap().value - divergence / count).abs() < 1e-5);
    assert_eq!(perplexity::score(&mut ours, None, &chunks, |_| ()).unwrap().divergence(), None);
}

#[test]
fn one_engine_fits_every_test_of_a_benchmark() {
    let (model, _folder) = open(0);
    let tests = [
        Test { prompt: 9, generate: 0, depth: 0, sequences: 1 },
        Test { prompt: 0, generate: 2, depth: 33, sequences: 5 },
        Test { prompt: 5, generate: 3, depth: 0, sequences: 2 },
    ];
    assert_eq!(tests.map(|test| test.to_string()), ["pp9", "tg2 @ d33", "pp5+tg3"]);
    let mut engine = engine(&model, &bench::fit(Options { chunk: 4, ..Options::default() }, &tests));
    assert_eq!(engine.context(), 35);
    for test in tests {
        let mut reports = 0;
        let rates = bench::measure(&mut engine, test, 2, || reports += 1).unwrap();
        assert_eq!((rates.count(), reports), (2, 2));
        assert!(rates.mean().is_normal());
    }
}
