//! Sequences and steps: what is refused, and what a refusal leaves behind.

use kvern_engine::{BatchEntry, Engine, Error, Options, Rows};
use kvern_models::testing::TinyModel;
use kvern_plan::Reference;
use kvern_quant::DType;

use crate::{CACHES, on_cpu, open, random_tokens, small};

#[test]
fn a_prompt_longer_than_the_context_is_refused_and_loses_nothing() {
    let (model, _folder) = open(&TinyModel::default());
    let mut engine = on_cpu(&model, 1, &Options { context: Some(40), chunk: 16, ..Options::default() });
    let (sequence, tokens) = (engine.open().unwrap(), random_tokens(&model, 1, 41));
    engine.feed(sequence, &tokens[..10]).unwrap();

    let message = "the prompt has 41 tokens, but the context holds 40";
    assert_eq!(engine.feed(sequence, &tokens[10..]).unwrap_err().to_string(), message);
    assert_eq!(engine.reuse_prefix(sequence, &[7; 41]).unwrap_err().to_string(), message);
    assert_eq!(engine.tokens(sequence), &tokens[..10]);
    engine.feed(sequence, &tokens[10..40]).unwrap();
    assert_eq!(engine.tokens(sequence), &tokens[..40]);
}

#[test]
fn the_default_context_is_the_trained_one() {
    let (model, _folder) = open(&TinyModel { context_length: 131_072, ..TinyModel::default() });
    assert_eq!(on_cpu(&model, 1, &Options::default()).context(), 131_072);
}

#[test]
fn closing_a_sequence_makes_room_for_another() {
    let (model, _folder) = open(&TinyModel::default());
    let mut engine = on_cpu(&model, 1, &Options { context: Some(64), ..Options::default() });
    for _ in 0..3 {
        let sequence = engine.open().unwrap();
        assert!(matches!(engine.open(), Err(Error::OutOfRange { found: 2, most: 1, .. })));
        engine.feed(sequence, &[5; 64]).unwrap();
        engine.close(sequence);
    }
}

#[test]
fn a_malformed_batch_is_refused() {
    let (model, _folder) = open(&TinyModel::default());
    let mut engine = on_cpu(&model, 1, &Options { chunk: 4, ..Options::default() });
    let sequence = engine.open().unwrap();
    let entry = |tokens, logits| BatchEntry { sequence, tokens, logits };
    for (entries, cause) in [
        (vec![], "tokens in a step is 0"),
        (vec![entry(&[], Rows::Last)], "no tokens"),
        (vec![entry(&[1; 5], Rows::Last)], "tokens in a step is 5"),
        (vec![entry(&[1, 2], Rows::Range(0..2))], "outputs is 2"),
        (vec![entry(&[1], Rows::Range(1..2))], "beyond its tokens"),
        (vec![entry(&[1], Rows::None), entry(&[2], Rows::None)], "one sequence"),
        (vec![entry(&[9999], Rows::Last)], "token 9999"),
    ] {
        let message = engine.step(&entries).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(engine.tokens(sequence).is_empty());
    assert_eq!(engine.step(&[entry(&[1, 2], Rows::None)]).unwrap().count(), 0);
}

#[test]
fn options_out_of_range_are_refused() {
    let (model, _folder) = open(&TinyModel::default());
    for (options, cause) in [
        (Options { context: Some(usize::MAX), ..Options::default() }, "the context"),
        (Options { chunk: 0, ..Options::default() }, "in a step"),
        (Options { sequences: usize::MAX, ..Options::default() }, "sequences"),
        (Options { value_type: DType::Q5_0, ..Options::default() }, "Q5_0"),
    ] {
        let message = Engine::new(&model, &Reference, &options).err().unwrap().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_encoder_has_no_logits() {
    let (model, _folder) = open(&TinyModel { architecture: "bert", ..TinyModel::default() });
    let message = Engine::new(&model, &Reference, &Options::default()).err().unwrap().to_string();
    assert!(message.contains("kvern embed"), "{message}");
}

#[test]
fn decoding_allocates_nothing() {
    CACHES.into_iter().for_each(count_allocations);
}

fn count_allocations(architecture: &'static str) {
    let (model, _folder) = open(&TinyModel { architecture, dtype: DType::Q4_K, ..TinyModel::default() });
    let mut engine = on_cpu(&model, 1, &Options::default());
    let sequence = engine.open().unwrap();
    engine.feed(sequence, &[5]).unwrap();
    let counted = allocation_counter::measure(|| {
        for _ in 0..600 {
            engine.feed(sequence, &[6]).unwrap();
        }
    });
    assert_eq!(counted.count_total, 0, "{architecture}");
}

#[test]
fn a_step_that_outgrows_the_pool_is_refused() {
    let (model, _folder) = open(&TinyModel::default());
    let mut engine = on_cpu(&model, 1, &Options { sequences: 2, pool: Some(64), ..Options::default() });
    let [first, second] = [(); 2].map(|()| engine.open().unwrap());
    engine.feed(first, &[5; 33]).unwrap();
    assert!(engine.context() == 64 && matches!(engine.feed(second, &[5]), Err(Error::CacheFull)));
    engine.close(first);
    engine.feed(second, &[5; 64]).unwrap();
}

#[test]
fn two_engines_of_one_model_share_its_weights_until_the_last_is_dropped() {
    let (model, _folder) = open(&small("llama"));
    let loaded = || kvern_files::TensorSource::device_copies(&model).unwrap().bytes();
    let first = on_cpu(&model, 1, &Options::default());
    let one_copy = loaded();
    let second = on_cpu(&model, 1, &Options { chunk: 7, ..Options::default() });
    assert!(one_copy > 0 && loaded() == one_copy);
    drop(first);
    assert_eq!(loaded(), one_copy);
    drop(second);
    assert_eq!(loaded(), 0);
}
