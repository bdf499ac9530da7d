//! Many jobs on one engine: each gets the answer that it would alone, and the pages add up.

use std::cell::RefCell;
use std::rc::Rc;

use kvern_engine::{Error, Event, Job, Listener, Options, Sampler, Sampling, Scheduler, Score, Stats};
use kvern_models::Model;

use crate::drafts::{drafting, rounded};
use crate::{CACHES, FORGETFUL, POISONED, on_cpu, open, poisoned, random_tokens, small};

/// Has left once the test drops its copy.
#[derive(Clone, Default)]
struct Events(Rc<RefCell<Vec<Event>>>);

impl Listener for Events {
    fn hear(&mut self, event: Event) {
        self.0.borrow_mut().push(event);
    }

    fn has_left(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl Events {
    fn scores(&self) -> Vec<Score> {
        let scores = |event: &Event| match event {
            Event::PromptScores(scores) => scores.clone(),
            Event::Token { score, .. } => vec![score.clone().unwrap()],
            _ => vec![],
        };
        self.0.borrow().iter().flat_map(scores).collect()
    }

    fn stats(&self) -> Stats {
        match self.0.borrow().last() {
            Some(&Event::Finished { stats, .. }) => stats,
            last => panic!("{last:?}"),
        }
    }
}

fn options(sequences: usize, pool: usize) -> Options {
    Options { chunk: 48, sequences, outputs: 8, pool: Some(pool), ..Options::default() }
}

struct Rig<'m>(Scheduler<'m, Events>);

impl<'m> Rig<'m> {
    fn new(model: &'m Model, sequences: usize, pool: usize) -> Self {
        Self::with(model, &options(sequences, pool))
    }

    fn with(model: &'m Model, options: &Options) -> Self {
        Self(Scheduler::new(on_cpu(model, 1, options)))
    }

    fn submit(&mut self, job: Job<'m>) -> Events {
        let events = Events::default();
        self.0.submit(job, events.clone());
        events
    }

    fn finish(&mut self) {
        while !self.0.is_idle() {
            self.0.step();
        }
        assert_eq!(self.0.load().pages.used, 0);
    }

    fn run(&mut self, job: Job<'m>) -> Events {
        let events = self.submit(job);
        self.finish();
        events
    }
}

fn job<'m>(model: &'m Model, prompt: &[u32], max_tokens: usize, seed: u64) -> Job<'m> {
    tempered_job(model, prompt, max_tokens, seed, 0.8)
}

fn tempered_job<'m>(
    model: &'m Model,
    prompt: &[u32],
    max_tokens: usize,
    seed: u64,
    temperature: f32,
) -> Job<'m> {
    let sampling = Sampling { temperature, seed: Some(seed), ignore_eos: true, ..Sampling::default() };
    let job = Job::new(prompt.to_vec(), Sampler::new(sampling, model).unwrap());
    Job { max_tokens: Some(max_tokens), logprobs: Some(2), ..job }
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
    let job = |&(ref prompt, max_tokens, seed, scores_prompt, reuses_cache): &(Vec<_>, _, _, _, _)| Job {
        settled: prompt.len().checked_sub(seed as usize),
        scores_prompt,
        reuses_cache,
        ..tempered_job(&model, prompt, max_tokens, seed, if drafts > 0 { 0.05 } else { 0.8 })
    };

    let options = Options { checkpoint_bytes, drafts, ..options(6, 256) };
    let engine = drafting(&model, Some(&rounded(architecture)), &options);
    let (mut rig, mut all) = (Rig(Scheduler::new(engine)), Vec::new());
    for wish in &wishes {
        all.push(rig.submit(job(wish)));
        let leaves = rig.submit(job(rng.choice(&wishes).unwrap()));
        (0..rng.usize(..30)).for_each(|_| rig.0.step());
        assert!(rig.0.load().state_bytes <= options.state_bytes(&model));
        drop(leaves);
    }
    rig.finish();
    let (preemptions, hits) =
        (rig.0.load().preemptions, all.iter().filter(|job| job.stats().cached > 0).count());
    assert!(preemptions > 5 && hits > 0, "{architecture}, {checkpoint_bytes}: {preemptions}, {hits}");
    assert_eq!(all.iter().map(|job| job.stats().accepted).sum::<usize>() > 50, drafts > 0);
    let mut alone = Rig::new(&model, 1, 320);
    for (wish, events) in wishes.iter().zip(all) {
        let Stats { cached, prompt, generated, .. } = events.stats();
        assert_eq!((cached + prompt.tokens, generated), (wish.0.len(), wish.1));
        assert!(wish.4 && !wish.3 || cached == 0);
        assert_eq!(events.scores(), alone.run(Job { reuses_cache: false, ..job(wish) }).scores());
    }
}

#[test]
fn choices_share_their_prompt_even_with_too_few_sequences() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let mut rig = Rig::with(&model, &Options { checkpoint_bytes: 0, ..options(3, 1024) });
        let prompt = random_tokens(&model, 1, 200);
        let choices = [0, 1, 2, 3, 4].map(|seed| rig.submit(job(&model, &prompt, 30, seed)));
        rig.finish();
        assert_eq!(choices.each_ref().map(|events| events.stats().cached), [0, 192, 192, 192, 192]);
        assert_ne!(choices[0].scores(), choices[1].scores());
        assert_eq!(rig.0.load().pages.cached, 6 + 5);
    }
}

#[test]
fn common_instructions_get_a_checkpoint_once_two_prompts_have_parted_there() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let prompt = |seed| [random_tokens(&model, 0, 100), random_tokens(&model, seed, 70)].concat();
        let mut rig = Rig::new(&model, 2, 1024);
        let in_turn = [1, 2, 3].map(|seed| rig.run(job(&model, &prompt(seed), 1, 0)).stats().cached);
        assert_eq!(in_turn, [0, 0, 96]);

        let mut rig = Rig::new(&model, 2, 1024);
        let at_once = [1, 2].map(|seed| rig.submit(job(&model, &prompt(seed), 1, 0)));
        rig.finish();
        assert_eq!(at_once.map(|events| events.stats().cached), [0, 96]);
    }
}

#[test]
fn a_turn_resumes_after_the_last_answer_or_if_that_was_rewritten_before_it() {
    for architecture in FORGETFUL {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (Rig::new(&model, 1, 1024), random_tokens(&model, 1, 100));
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
        let mut rig = Rig::new(&model, 2, 864);
        let older = rig.submit(job(&model, &[5], 150, 0));
        let younger = rig.submit(job(&model, &random_tokens(&model, 1, 650), 150, 0));
        while older.scores().len() < 150 {
            rig.0.step();
        }
        let written = younger.scores().len();
        // At 48 tokens a step, these are enough for the answer so far, and far too few for the prompt.
        (0..5).for_each(|_| rig.0.step());
        assert!(rig.0.load().preemptions > 0 && younger.scores().len() > written, "{architecture}");
    }
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let (model, _folder) = open(&small("llama"));
    let mut rig = Rig::new(&model, 3, 2048);
    let stream = rig.submit(job(&model, &[5], 99, 0));
    let long = rig.submit(job(&model, &random_tokens(&model, 1, 900), 1, 0));
    let short = rig.submit(job(&model, &[6; 20], 1, 0));
    (0..4).for_each(|_| rig.0.step());
    assert_eq!([&stream, &long, &short].map(|events| events.scores().len()), [4, 0, 1]);
}

#[test]
fn a_cancelled_prompt_stops_at_once_and_stays_cached() {
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (Rig::new(&model, 1, 1024), random_tokens(&model, 1, 500));
        let (running, queued) = (rig.submit(job(&model, &prompt, 9, 0)), rig.submit(job(&model, &[7], 9, 0)));
        rig.0.step();
        drop((running, queued));
        rig.0.step();
        assert!(rig.0.is_idle());
        assert_eq!(rig.run(job(&model, &prompt, 9, 0)).stats().cached, 32);
    }
}

#[test]
fn a_prompts_scores_are_those_that_wrote_it() {
    let (model, _folder) = open(&small("llama"));
    let mut rig = Rig::new(&model, 2, 1024);
    let written = rig.run(job(&model, &[5], 70, 0)).scores();
    let prompt: Vec<_> = [5].into_iter().chain(written.iter().map(|score| score.actual.token)).collect();
    assert_eq!(rig.run(Job { scores_prompt: true, ..job(&model, &prompt, 0, 0) }).scores(), written);
}

#[test]
fn a_job_that_fails_harms_no_other() {
    let (model, _folder) = poisoned(&small("llama"), 0);
    let mut rig = Rig::new(&model, 4, 64);
    let jobs = [&[POISONED][..], &[], &[5; 65], &[5]].map(|prompt| rig.submit(job(&model, prompt, 2, 0)));
    rig.finish();
    assert!(matches!(jobs[0].0.borrow()[..], [Event::Failed(Error::NotFinite(Some(_)))]));
    assert!(matches!(jobs[1].0.borrow()[..], [Event::Failed(Error::EmptyPrompt)]));
    assert!(matches!(jobs[2].0.borrow()[..], [Event::Failed(Error::ContextExceeded { .. })]));
    assert_eq!(jobs[3].scores(), rig.run(job(&model, &[5], 2, 0)).scores());
}

#[test]
fn a_request_with_many_jobs_makes_way_for_another_and_loses_nothing() {
    for architecture in ["llama", FORGETFUL[0]] {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (Rig::new(&model, 2, 1024), random_tokens(&model, 1, 40));
        let many = [(); 5].map(|()| Events::default());
        let jobs =
            many.iter().zip(0..).map(|(events, seed)| (job(&model, &prompt, 20, seed), events.clone()));
        rig.0.submit_request(jobs, [0; 32]);
        (0..6).for_each(|_| rig.0.step());
        let newcomer = rig.submit(job(&model, &[5], 2, 0));
        (0..2).for_each(|_| rig.0.step());
        assert_eq!(newcomer.stats().generated, 2);
        rig.finish();
        for (events, seed) in many.iter().zip(0..) {
            assert_eq!(events.scores(), rig.run(job(&model, &prompt, 20, seed)).scores());
        }
    }
}

#[test]
fn jobs_share_pages_and_checkpoints_only_within_their_scope() {
    for architecture in FORGETFUL.into_iter().chain(["llama"]) {
        let (model, _folder) = open(&small(architecture));
        let (mut rig, prompt) = (Rig::new(&model, 2, 1024), random_tokens(&model, 1, 70));
        let mut cached = |scopes: [u8; 2]| {
            let all = scopes.map(|scope| {
                let events = Events::default();
                rig.0.submit_request([(job(&model, &prompt, 1, 0), events.clone())], [scope; 32]);
                events
            });
            rig.finish();
            all.map(|events| events.stats().cached)
        };
        assert_eq!([cached([1, 2]), cached([3, 2])], [[0, 0], [0, 64]], "{architecture}");
    }
}

#[test]
fn short_requests_do_not_evict_a_long_conversation() {
    let (model, _folder) = open(&small(FORGETFUL[0]));
    let (mut rig, long) = (Rig::new(&model, 1, 1 << 14), random_tokens(&model, 0, 330));
    rig.run(job(&model, &long, 1, 0));
    (1..=300).for_each(|seed| _ = rig.run(job(&model, &random_tokens(&model, seed, 33), 1, 0)));
    assert_eq!(rig.run(job(&model, &long, 1, 0)).stats().cached, 320);
}
