//! Sliding and recurrent layers: how far a sequence can go back, and how much memory that takes.

use kvern_engine::{Engine, Options, SequenceId};
use kvern_models::Model;
use kvern_models::testing::TinyModel;

use crate::{FORGETFUL, on_cpu, open, random_tokens, small};

fn truncated(engine: &mut Engine, sequence: SequenceId, len: usize) -> usize {
    engine.truncate(sequence, len);
    engine.tokens(sequence).len()
}

#[test]
fn a_sequence_goes_back_to_its_last_boundary_then_to_a_checkpoint_then_to_the_start() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let mut engine = on_cpu(&model, 1, &Options::default());
        let sequence = engine.open().unwrap();
        engine.checkpoint_at(sequence, 70);
        engine.checkpoint_at(sequence, 130);
        engine.feed(sequence, &random_tokens(&model, 1, 300)).unwrap();
        let computed = [300, 299, 287, 127, 63].map(|len| truncated(&mut engine, sequence, len));
        assert_eq!(computed, [300, 288, 128, 64, 0], "{architecture}");
    }
}

#[test]
fn the_stalest_checkpoint_goes_when_the_budget_is_spent() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let mut engine = on_cpu(&model, 1, &Options { checkpoint_bytes: 0, ..Options::default() });
        let sequence = engine.open().unwrap();
        [64, 128, 192].into_iter().for_each(|len| engine.checkpoint_at(sequence, len));
        engine.feed(sequence, &random_tokens(&model, 1, 300)).unwrap();
        assert_eq!([200, 190, 120].map(|len| truncated(&mut engine, sequence, len)), [192, 128, 0]);
    }
}

#[test]
fn the_state_of_a_long_sequence_is_no_larger_than_that_of_a_short_one() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let mut engine = on_cpu(&model, 1, &Options::default());
        let sequence = engine.open().unwrap();
        let [short, long] = [100, 896].map(|len| {
            engine.feed(sequence, &vec![5; len]).unwrap();
            engine.state_bytes()
        });
        engine.close(sequence);
        assert!(short > 0 && long == short && engine.state_bytes() == 0, "{architecture}: {short}, {long}");
    }
}

fn cold(model: &Model) -> impl FnMut(&[u32]) -> Vec<f32> {
    let mut engine = on_cpu(model, 1, &Options::default());
    move |tokens| {
        let sequence = engine.open().unwrap();
        let logits = engine.feed(sequence, tokens).unwrap().to_vec();
        engine.close(sequence);
        logits
    }
}

#[test]
fn any_order_of_prompts_and_checkpoints_gives_the_cold_logits_within_the_budget() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let options = Options { chunk: 70, sequences: 2, checkpoint_bytes: 0, ..Options::default() };
        let (mut engine, mut cold) = (on_cpu(&model, 1, &options), cold(&model));
        let sequences = [(); 2].map(|()| engine.open().unwrap());
        let (mut rng, mut reused) = (fastrand::Rng::with_seed(3), 0);
        for seed in 0..60 {
            let (sequence, source) = (sequences[rng.usize(..2)], engine.tokens(sequences[rng.usize(..2)]));
            let kept = source.len().saturating_sub(rng.usize(..100).saturating_sub(20)).min(300);
            let prompt = [&source[..kept], &random_tokens(&model, seed, rng.usize(1..130))].concat();
            let rest = engine.reuse_prefix(sequence, &prompt).unwrap();
            reused += usize::from(rest.len() < prompt.len());
            (0..rng.usize(..4)).for_each(|_| engine.checkpoint_at(sequence, kept + rng.usize(..100)));
            assert_eq!(engine.feed(sequence, rest).unwrap(), cold(&prompt), "{architecture}, prompt {seed}");
            assert!(engine.state_bytes() <= options.state_bytes(&model));
        }
        assert!(reused > 10, "{architecture} reused {reused} prompts");
    }
}

/// Answers as the scheduler would, and returns how much of the prompt the cache had.
fn request(engine: &mut Engine, prompt: &[u32]) -> usize {
    let sequence = engine.open().unwrap();
    let cached = engine.adopt(sequence, &prompt[..prompt.len() - 1]);
    engine.feed(sequence, &prompt[cached..]).unwrap();
    engine.share(sequence);
    engine.close(sequence);
    cached
}

#[test]
fn only_a_lack_of_memory_evicts_a_checkpoint() {
    let tiny = TinyModel { width: 16, ffn_width: 16, heads: 1, kv_heads: 1, ..small("qwen35") };
    let (model, _folder) = open(&tiny);
    let conversation = random_tokens(&model, 0, 130);
    for requests in [300, 3000] {
        let mut engine = on_cpu(&model, 1, &Options { pool: Some(1 << 17), ..Options::default() });
        engine.diagnostics().check_numbers = false;
        request(&mut engine, &conversation);
        let one = engine.state_bytes();
        (1..=requests).for_each(|seed| _ = request(&mut engine, &random_tokens(&model, seed as u64, 33)));
        assert_eq!(engine.state_bytes(), (requests + 1) * one);
        assert_eq!(request(&mut engine, &conversation), 128, "after {requests} requests");
    }
}

#[test]
fn a_checkpoint_goes_with_its_pages() {
    let (model, _folder) = open(&small("qwen35"));
    let mut engine = on_cpu(&model, 1, &Options { pool: Some(128), ..Options::default() });
    request(&mut engine, &random_tokens(&model, 1, 70));
    let one = engine.state_bytes();
    request(&mut engine, &random_tokens(&model, 2, 100));
    assert!(one > 0 && engine.state_bytes() == one);
}
