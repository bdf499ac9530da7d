//! Many jobs on one engine: each gets the answer that it would alone, and the pages add up.

use kvern_engine::{CacheUse, Decoding, Error, Job, Options, OutputKind, Sampling, Stats};
use kvern_models::Model;

use crate::drafts::{drafting, rounded};
use crate::rig::{Rig, decoding};
use crate::{CACHES, FORGETFUL, POISONED, on_cpu, open, poisoned, random_tokens, small};

fn options(sequences: usize, pool: usize) -> Options {
    Options { chunk: 48, sequences, outputs: 8, pool: Some(pool), ..Options::default() }
}

fn rig_of(model: &Model, sequences: usize, pool: usize) -> Rig {
    Rig::new(on_cpu(model, 1, &options(sequences, pool)))
}

fn job(model: &Model, prompt: &[u32], max_tokens: usize, seed: u64) -> Job {
    Job::generate(prompt.to_vec(), scoring(model, max_tokens, seed, 0.8))
}

fn scoring(model: &Model, max_tokens: usize, seed: u64, temperature: f32) -> Decoding {
    let sampling = Sampling { temperature, seed: Some(seed), ignore_eos: true, ..Sampling::default() };
    Decoding { logprobs: Some(2), ..decoding(model, &sampling, Some(max_tokens)) }
}

#[test]
fn an_answer_is_the_same_alone_batched_cached_and_preempted() {
    compare_with_cold_runs("llama", 0, 0);
}

#[test]
fn so_is_that_of_a_sliding_or_recurrent_model_with_few_checkpoints_or_many() {
    for architecture in FORGETFUL {
        [0, usize::MAX].into_iter().for_each(|budget| compare_with_cold_runs(architecture, budget, 0));
    }
}

#[test]
fn so_is_one_with_drafts() {
    CACHES.into_iter().for_each(|architecture| compare_with_cold_runs(architecture, 0, 9));
}

fn compare_with_cold_runs(architecture: &'static str, checkpoint_bytes: usize, drafts: usize) {
    let (model, _folder) = open(&small(architecture));
    let mut rng = fastrand::Rng::with_seed(5);
    let stems = [1, 2].map(|seed| random_tokens(&model, seed, 100));
    let wishes: Vec<_> = (0..40)
        .map(|seed| {
            let stem = &stems[rng.usize(..2)][..rng.usize(..100)];
            let prompt = [stem, &random_tokens(&model, seed + 9, rng.usize(1..40))].concat();
            (prompt, rng.usize(..110), seed, rng.u8(..6) == 0, rng.u8(..6) > 0)
        })
        .collect();
    let job = |&(ref prompt, max_tokens, seed, scores_prompt, reuses_cache): &(Vec<_>, _, _, _, bool)| {
        let decoding = scoring(&model, max_tokens, seed, if drafts > 0 { 0.05 } else { 0.8 });
        Job {
            settled: prompt.len().checked_sub(seed as usize),
            cache: if reuses_cache { CacheUse::Prefix } else { CacheUse::Refresh },
            ..Job::generate(prompt.clone(), Decoding { scores_prompt, ..decoding })
        }
    };

    let options = Options { checkpoint_bytes, drafts, ..options(6, 256) };
    let (mut rig, mut all) = (drafting(&model, Some(&rounded(architecture)), &options), Vec::new());
    for wish in &wishes {
        all.push(rig.submit(job(wish)));
        let leaves = rig.submit(job(rng.choice(&wishes).unwrap()));
        (0..rng.usize(..30)).for_each(|_| rig.step());
        assert!(rig.scheduler.load().state_bytes <= options.state_bytes(&model));
        drop(leaves);
    }
    rig.finish();
    assert_eq!(rig.scheduler.load().pages.used, 0);
    let (preemptions, hits) =
        (rig.scheduler.load().preemptions, all.iter().filter(|job| job.stats().cached > 0).count());
    assert!(preemptions > 5 && hits > 0, "{architecture}, {checkpoint_bytes}: {preemptions}, {hits}");
    assert_eq!(all.iter().map(|job| job.stats().accepted).sum::<usize>() > 50, drafts > 0);
    let mut alone = rig_of(&model, 1, 320);
    for (wish, outputs) in wishes.iter().zip(all) {
        let Stats { cached, prompt, generated, .. } = outputs.stats();
        assert_eq!((cached + prompt.tokens, generated), (wish.0.len(), wish.1));
        assert!(wish.4 && !wish.3 || cached == 0);
        assert_eq!(outputs.scores(), alone.run(Job { cache: CacheUse::Refresh, ..job(wish) }).scores());
    }
}

#[test]
fn choices_share_their_prompt_even_with_too_few_sequences() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let mut rig = Rig::new(on_cpu(&model, 1, &Options { checkpoint_bytes: 0, ..options(3, 1024) }));
        let prompt = random_tokens(&model, 1, 200);
        let choices = [0, 1, 2, 3, 4].map(|seed| rig.submit(job(&model, &prompt, 30, seed)));
        rig.finish();
        assert_eq!(choices.each_ref().map(|outputs| outputs.stats().cached), [0, 192, 192, 192, 192]);
        assert_ne!(choices[0].scores(), choices[1].scores());
        assert_eq!(rig.scheduler.load().pages.cached, 6 + 5);
    }
}

#[test]
fn common_instructions_get_a_checkpoint_once_two_prompts_have_parted_there() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let prompt = |seed| [random_tokens(&model, 0, 100), random_tokens(&model, seed, 70)].concat();
        let mut rig = rig_of(&model, 2, 1024);
        let in_turn = [1, 2, 3].map(|seed| rig.run(job(&model, &prompt(seed), 1, 0)).stats().cached);
        assert_eq!(in_turn, [0, 0, 96]);

        let mut rig = rig_of(&model, 2, 1024);
        let at_once = [1, 2].map(|seed| rig.submit(job(&model, &prompt(seed), 1, 0)));
        rig.finish();
        assert_eq!(at_once.map(|outputs| outputs.stats().cached), [0, 96]);
    }
}

#[test]
fn a_turn_resumes_after_the_last_answer_or_if_that_was_rewritten_before_it() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (rig_of(&model, 1, 1024), random_tokens(&model, 1, 100));
        let answer = rig.run(Job { settled: Some(90), ..job(&model, &prompt, 70, 0) }).scores();
        let kept = prompt.iter().copied().chain(answer.iter().map(|score| score.actual.token)).collect();
        let rewritten = [&prompt[..90], &[7; 80]].concat();
        let cached = [kept, rewritten].map(|next| rig.run(job(&model, &next, 1, 0)).stats().cached);
        assert_eq!(cached, [160, 64]);
    }
}

#[test]
fn a_preempted_job_does_not_read_its_prompt_again() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let mut rig = rig_of(&model, 2, 864);
        let older = rig.submit(job(&model, &[5], 150, 0));
        let younger = rig.submit(job(&model, &random_tokens(&model, 1, 650), 150, 0));
        while older.scores().len() < 150 {
            rig.step();
        }
        let written = younger.scores().len();
        // At 48 tokens a step, these are enough for the answer so far, and far too few for the prompt.
        (0..5).for_each(|_| rig.step());
        assert!(rig.scheduler.load().preemptions > 0 && younger.scores().len() > written, "{architecture}");
    }
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let (model, _folder) = open(&small("llama"));
    let mut rig = rig_of(&model, 3, 2048);
    let stream = rig.submit(job(&model, &[5], 99, 0));
    let long = rig.submit(job(&model, &random_tokens(&model, 1, 900), 1, 0));
    let short = rig.submit(job(&model, &[6; 20], 1, 0));
    (0..4).for_each(|_| rig.step());
    assert_eq!([&stream, &long, &short].map(|outputs| outputs.scores().len()), [4, 0, 1]);
}

#[test]
fn a_cancelled_prompt_stops_at_once_and_stays_cached() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (rig_of(&model, 1, 1024), random_tokens(&model, 1, 500));
        let (running, queued) = (rig.submit(job(&model, &prompt, 9, 0)), rig.submit(job(&model, &[7], 9, 0)));
        rig.step();
        drop((running, queued));
        rig.step();
        assert!(rig.scheduler.is_idle());
        assert_eq!(rig.run(job(&model, &prompt, 9, 0)).stats().cached, 32);
    }
}

#[test]
fn a_prompts_scores_are_those_that_wrote_it() {
    let (model, _folder) = open(&small("llama"));
    let mut rig = rig_of(&model, 2, 1024);
    let written = rig.run(job(&model, &[5], 70, 0)).scores();
    let prompt: Vec<_> = [5].into_iter().chain(written.iter().map(|score| score.actual.token)).collect();
    let rescoring = Decoding { scores_prompt: true, ..scoring(&model, 0, 0, 0.8) };
    assert_eq!(rig.run(Job::generate(prompt, rescoring)).scores(), written);
}

#[test]
fn a_job_that_fails_harms_no_other() {
    let (model, _folder) = poisoned(&small("llama"), 0);
    let mut rig = rig_of(&model, 4, 64);
    let jobs = [&[POISONED][..], &[], &[5; 65], &[5]].map(|prompt| rig.submit(job(&model, prompt, 2, 0)));
    rig.finish();
    assert!(matches!(jobs[0].take(), OutputKind::Failed(Error::NotFinite(Some(_)))));
    assert!(matches!(jobs[1].take(), OutputKind::Failed(Error::EmptyPrompt)));
    assert!(matches!(jobs[2].take(), OutputKind::Failed(Error::ContextExceeded { .. })));
    assert_eq!(jobs[3].scores(), rig.run(job(&model, &[5], 2, 0)).scores());
}

#[test]
fn a_request_with_many_jobs_makes_way_for_another_and_loses_nothing() {
    for architecture in ["llama", FORGETFUL[0]] {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (rig_of(&model, 2, 1024), random_tokens(&model, 1, 40));
        let many = rig.submit_request((0..5).map(|seed| job(&model, &prompt, 20, seed)));
        (0..6).for_each(|_| rig.step());
        let newcomer = rig.submit(job(&model, &[5], 2, 0));
        (0..2).for_each(|_| rig.step());
        assert_eq!(newcomer.stats().generated, 2);
        rig.finish();
        for (outputs, seed) in many.iter().zip(0..) {
            assert_eq!(outputs.scores(), rig.run(job(&model, &prompt, 20, seed)).scores());
        }
    }
}

#[test]
fn jobs_share_pages_and_checkpoints_only_with_the_same_salt() {
    for architecture in FORGETFUL.into_iter().chain(["llama"]) {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (rig_of(&model, 2, 1024), random_tokens(&model, 1, 70));
        let mut cached = |salts: [u8; 2]| {
            let all = salts.map(|salt| {
                let mut job = job(&model, &prompt, 1, 0);
                job.prompt.salt = [salt; 32];
                rig.submit(job)
            });
            rig.finish();
            all.map(|outputs| outputs.stats().cached)
        };
        assert_eq!([cached([1, 2]), cached([3, 2])], [[0, 0], [0, 64]], "{architecture}");
    }
}

#[test]
fn short_requests_do_not_evict_a_long_conversation() {
    let (model, _folder) = open(&small(FORGETFUL[0]));
    let (mut rig, long) = (rig_of(&model, 1, 1 << 14), random_tokens(&model, 0, 330));
    rig.run(job(&model, &long, 1, 0));
    (1..=300).for_each(|seed| _ = rig.run(job(&model, &random_tokens(&model, seed, 33), 1, 0)));
    assert_eq!(rig.run(job(&model, &long, 1, 0)).stats().cached, 320);
}
