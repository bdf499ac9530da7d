//! One answer at a time: each way that one ends, steering, and a session's cache.

use kvern_engine::{CacheUse, Error, Finish, Job, Options, OutputKind, Sampling, Stats, Steering};
use kvern_models::Model;
use kvern_models::testing::TinyModel;

use crate::rig::{Rig, decoding};
use crate::{CACHES, on_cpu, open, random_tokens, small};

fn options() -> Options {
    Options { context: Some(100), chunk: 16, ..Options::default() }
}

fn rig(model: &Model) -> Rig {
    Rig::new(on_cpu(model, 1, &options()))
}

fn greedy(model: &Model, prompt: &[u32], max_tokens: usize) -> Job {
    let sampling = Sampling { temperature: 0.0, ignore_eos: true, ..Sampling::default() };
    let job = Job::generate(prompt.to_vec(), decoding(model, &sampling, Some(max_tokens)));
    Job { cache: CacheUse::Session, ..job }
}

#[test]
fn a_greedy_answer_is_the_likeliest_token_each_time() {
    let (model, _folder) = open(&TinyModel::default());
    let (mut engine, prompt) = (on_cpu(&model, 1, &options()), random_tokens(&model, 1, 40));
    let (sequence, mut expected) = (engine.open().unwrap(), prompt.clone());
    for _ in 0..20 {
        engine.truncate(sequence, 0);
        let logits = engine.feed(sequence, &expected).unwrap().iter().zip(0..);
        let allowed = logits.filter(|&(_, token)| !model.tokenizer().ends_generation(token));
        expected.push(allowed.max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1);
    }
    let answer = rig(&model).run(greedy(&model, &prompt, 20));
    let stats = answer.stats();
    assert_eq!(answer.tokens(), expected[40..]);
    assert_eq!((stats.cached, stats.prompt.tokens, stats.generated, stats.decoding.tokens), (0, 40, 20, 19));
    assert_eq!(stats.finish, Some(Finish::TokenLimit));
}

#[test]
fn a_limit_that_overshoots_the_context_is_capped() {
    let (model, _folder) = open(&TinyModel::default());
    let mut rig = rig(&model);
    for (prompt_len, generated) in [(90, 10), (100, 0)] {
        let stats = rig.run(greedy(&model, &vec![9; prompt_len], usize::MAX)).stats();
        assert_eq!((stats.generated, stats.finish), (generated, Some(Finish::ContextFull)));
    }
    let too_long = rig.run(greedy(&model, &[9; 101], 1)).take();
    assert!(matches!(too_long, OutputKind::Failed(Error::ContextExceeded { .. })));
}

#[test]
fn an_end_token_ends_the_answer_and_can_be_forced() {
    let (model, _folder) = open(&TinyModel::default());
    let (mut rig, end) = (rig(&model), model.tokenizer().eos().unwrap());
    let sampling = Sampling { logit_bias: vec![(40, 1e3)], ..Sampling::default() };
    let answer = rig.submit(Job::generate(vec![9], decoding(&model, &sampling, None)));
    for steering in [Steering::Force(50), Steering::Free, Steering::Force(end)] {
        rig.scheduler.steer(rig.latest(), steering);
        rig.step();
    }
    assert_eq!((answer.tokens(), answer.stats().finish), (vec![50, 40, end], Some(Finish::EndToken)));
}

#[test]
fn a_session_keeps_every_token_of_a_cancelled_prompt_and_no_more() {
    let (model, _folder) = open(&TinyModel::default());
    let (mut session, prompt) = (rig(&model), random_tokens(&model, 2, 50));
    let cancelled = session.submit(greedy(&model, &prompt, 9));
    session.step();
    drop(cancelled);

    let answer = session.run(greedy(&model, &prompt, 9));
    let Stats { cached, prompt: computed, .. } = answer.stats();
    assert_eq!((cached, computed.tokens), (16, 34));
    assert_eq!(answer.tokens(), rig(&model).run(greedy(&model, &prompt, 9)).tokens());
    assert_eq!(session.run(greedy(&model, &prompt, 9)).stats().cached, 49);

    session.run(greedy(&model, &[9], 1));
    let pages = session.scheduler.load().pages;
    assert_eq!((pages.used, pages.cached), (1, 0));
}

#[test]
fn a_session_gives_way_to_other_jobs_and_other_salts() {
    let (model, _folder) = open(&TinyModel::default());
    let prompt = random_tokens(&model, 2, 90);
    for sequences in [1, 2] {
        let options = Options { sequences, outputs: 2, pool: Some(100), ..options() };
        let mut rig = Rig::new(on_cpu(&model, 1, &options));
        rig.run(greedy(&model, &prompt, 1));
        let other = rig.run(Job { cache: CacheUse::Prefix, ..greedy(&model, &prompt, 1) });
        assert_eq!((other.stats().cached, rig.scheduler.load().pages.used), (0, 0));

        rig.run(greedy(&model, &prompt, 1));
        let mut salted = greedy(&model, &prompt, 1);
        salted.prompt.salt = [1; 32];
        assert_eq!(rig.run(salted).stats().cached, 0);
    }
}

#[test]
fn a_decode_step_of_the_scheduler_allocates_nothing() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, mut outputs) = (rig(&model), Vec::with_capacity(100));
        let _answer = rig.submit(greedy(&model, &[9], 90));
        (0..3).for_each(|_| rig.step());
        let counts = allocation_counter::measure(|| (0..70).for_each(|_| rig.scheduler.step(&mut outputs)));
        assert_eq!((outputs.len(), counts.count_total), (70, 0), "{architecture}");
    }
}
