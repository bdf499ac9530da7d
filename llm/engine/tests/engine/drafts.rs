//! Drafts change the number of steps, and nothing else.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{
    BatchEntry, DraftModel, Error, Job, Options, Rows, Sampling, Speculation, Stats, Steering,
};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::rig::{Rig, decoding};
use crate::{CACHES, POISONED, all_logits, on_cpu, open, poisoned, random_tokens, small};

/// A scheduler that drafts from n-grams, and from a model if one is given.
pub fn drafting(model: &Model, draft: Option<&TinyModel>, options: &Options) -> Rig {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    let draft = draft.map(|tiny| DraftModel::new(&open(tiny).0, model, &*backend, options).unwrap());
    Rig::speculating(on_cpu(model, 1, options), Speculation { ngrams: true, model: draft })
}

/// The same model in fewer bits, which mostly agrees with it.
pub fn rounded(architecture: &'static str) -> TinyModel {
    TinyModel { dtype: DType::Q8_0, ..small(architecture) }
}

fn options() -> Options {
    Options { context: Some(200), chunk: 16, drafts: 7, ..Options::default() }
}

/// The tokens, their counts, and the steps that they took.
fn answer(rig: &mut Rig, model: &Model, prompt: &[u32], sampling: &Sampling) -> (Vec<u32>, Stats, usize) {
    let answer = rig.run(Job::generate(prompt.to_vec(), decoding(model, sampling, None)));
    (answer.tokens(), answer.stats(), rig.steps)
}

fn seeded(temperature: f32) -> Sampling {
    Sampling { temperature, seed: Some(3), ignore_eos: true, ..Sampling::default() }
}

#[test]
fn a_sequence_goes_on_from_any_drafted_token_as_if_it_had_read_no_more() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let (tokens, mut rng) = (random_tokens(&model, 1, 180), fastrand::Rng::with_seed(2));
        let mut engine = on_cpu(&model, 1, &Options { outputs: 1, checkpoint_bytes: 0, ..options() });
        let sequence = engine.open().unwrap();
        let expected = all_logits(&mut engine, sequence, &tokens, 1);
        engine.truncate(sequence, 0);

        let mut found = Vec::<f32>::new();
        while let held @ ..170 = engine.tokens(sequence).len() {
            let (right, wrong) = (rng.usize(..4), rng.usize(..5));
            let fed = [&tokens[held..=held + right], &random_tokens(&model, held as u64, wrong)].concat();
            engine
                .forward([BatchEntry { sequence, tokens: &fed, logits: Rows::Drafted(right + wrong) }])
                .unwrap();
            let mut rows = engine.logits(sequence);
            (0..=right).for_each(|_| found.extend(rows.next_row().unwrap().whole().unwrap()));
            engine.commit(sequence, right);
        }
        assert!(found[..] == expected[..found.len()], "{architecture}");
        engine.close(sequence);
        assert_eq!((engine.pages().used, engine.state_bytes()), (0, 0));
    }
}

#[test]
fn greedy_and_sampled_text_is_the_same_in_fewer_steps() {
    for (architecture, temperature) in CACHES.into_iter().flat_map(|each| [(each, 0.0), (each, 0.1)]) {
        let (model, _folder) = open(&small(architecture));
        let (prompt, sampling) = (random_tokens(&model, 1, 20), seeded(temperature));
        let (expected, plain, steps) =
            answer(&mut Rig::new(on_cpu(&model, 1, &options())), &model, &prompt, &sampling);
        let mut rig = drafting(&model, Some(&rounded(architecture)), &options());
        let (text, Stats { generated, drafted, accepted, decoding, .. }, fewer) =
            answer(&mut rig, &model, &prompt, &sampling);
        assert_eq!((text, generated, decoding.tokens), (expected, 180, plain.decoding.tokens));
        assert!(
            accepted > 20 && accepted < drafted,
            "{architecture}, {temperature}: {accepted} of {drafted}"
        );
        assert_eq!((plain.drafted, fewer + accepted), (0, steps));
    }
}

#[test]
fn a_draft_model_that_is_wrong_broken_or_short_is_given_up() {
    let (model, _folder) = open(&small("llama"));
    let (prompt, sampling) = (random_tokens(&model, 1, 20), seeded(2.0));
    let (expected, ..) = answer(&mut Rig::new(on_cpu(&model, 1, &options())), &model, &prompt, &sampling);
    for draft in [
        TinyModel { seed: 9, ..small("qwen35") },
        TinyModel { nan_in: Some("blk.0.ffn_down.weight"), ..small("llama") },
        TinyModel { context_length: 24, ..small("llama") },
    ] {
        let (text, stats, _) =
            answer(&mut drafting(&model, Some(&draft), &options()), &model, &prompt, &sampling);
        assert!(text == expected && stats.drafted < 18, "{draft:?}: {stats:?}");
    }
}

#[test]
fn a_fault_in_a_rejected_draft_fails_nothing() {
    let (model, _folder) = poisoned(&small("llama"), 0);
    let favouring = |token| Sampling { logit_bias: vec![(token, 1e3)], ..seeded(0.0) };
    let (mut contents, folder) = (rounded("llama").contents(), tempfile::tempdir().unwrap());
    // This draft model gives no token but the poisoned one any logit.
    let head = &mut contents.tensors["output.weight"];
    let mut rows = vec![0.0; head.dtype.decode_to_vec(&head.data).len()];
    rows[POISONED as usize * 64..][..64].fill(9.0);
    head.data = head.dtype.encode_to_vec(&rows).into();
    contents.write(&folder.path().join("draft.gguf"));
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(1))).unwrap();
    let draft = Model::open(folder.path().join("draft.gguf")).unwrap();
    let draft = DraftModel::new(&draft, &model, &*backend, &options()).unwrap();
    let speculation = Speculation { ngrams: false, model: Some(draft) };
    let mut rig = Rig::speculating(on_cpu(&model, 1, &options()), speculation);
    let stats = [40, 41, 42, 43, 44].map(|token| answer(&mut rig, &model, &[20], &favouring(token)).1);
    assert!(stats.iter().all(|stats| stats.generated == 199) && stats.iter().any(|stats| stats.drafted > 0));
}

#[test]
fn steering_bounds_the_tokens_of_a_step() {
    let (model, _folder) = open(&small("llama"));
    let repeating = Sampling { logit_bias: vec![(40, 1e3)], ..seeded(0.0) };
    let mut rig = drafting(&model, None, &options());
    let answer = rig.submit(Job::generate(vec![40; 12], decoding(&model, &repeating, None)));
    let lengths =
        [Steering::Free, Steering::Free, Steering::Within(3), Steering::Force(40)].map(|steering| {
            rig.scheduler.steer(rig.latest(), steering);
            rig.step();
            answer.tokens().len()
        });
    assert_eq!(lengths, [1, 9, 12, 13]);
}

#[test]
fn too_many_drafted_tokens_are_refused() {
    let (model, _folder) = open(&small("qwen35"));
    let mut engine = on_cpu(&model, 1, &Options { outputs: 9, ..options() });
    let sequence = engine.open().unwrap();
    let mut refusal = |tokens, drafted| {
        engine.step(&[BatchEntry { sequence, tokens, logits: Rows::Drafted(drafted) }]).err()
    };
    assert!(matches!(refusal(&[5; 9], 8), Some(Error::OutOfRange { found: 8, most: 7, .. })));
    assert!(matches!(refusal(&[5; 2], 2), Some(Error::Batch(_))));
}
