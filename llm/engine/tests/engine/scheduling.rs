//! Many jobs on one engine: each gets the answer that it would alone, and the pages add up.

use std::cell::RefCell;
use std::rc::Rc;

use kvern_engine::{Error, Event, Job, Listener, Options, Sampler, Sampling, Scheduler, Score, Stats};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::{on_cpu, open, random_tokens};

fn small() -> TinyModel {
    TinyModel { width: 64, ffn_width: 64, head_dim: 16, ..TinyModel::default() }
}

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

struct Rig<'m>(Scheduler<'m, Events>);

impl<'m> Rig<'m> {
    fn new(model: &'m Model, sequences: usize, pool: usize) -> Self {
        let options = Options { chunk: 48, sequences, outputs: 8, pool: Some(pool), ..Options::default() };
        Self(Scheduler::new(on_cpu(model, 1, &options)))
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
    let sampling = Sampling { seed: Some(seed), ignore_eos: true, ..Sampling::default() };
    let job = Job::new(prompt.to_vec(), Sampler::new(sampling, model).unwrap());
    Job { max_tokens: Some(max_tokens), logprobs: Some(2), ..job }
}

#[test]
fn an_answer_is_the_same_alone_batched_cached_and_preempted() {
    let (model, _folder) = open(&small());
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
        scores_prompt,
        reuses_cache,
        ..job(&model, prompt, max_tokens, seed)
    };

    let (mut rig, mut all) = (Rig::new(&model, 6, 320), Vec::new());
    for wish in &wishes {
        all.push(rig.submit(job(wish)));
        let leaves = rig.submit(job(rng.choice(&wishes).unwrap()));
        (0..rng.usize(..30)).for_each(|_| rig.0.step());
        drop(leaves);
    }
    rig.finish();
    assert!(rig.0.load().preemptions > 5 && all.iter().any(|events| events.stats().cached > 0));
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
    let (model, _folder) = open(&small());
    let (mut rig, prompt) = (Rig::new(&model, 3, 1024), random_tokens(&model, 1, 200));
    let choices = [0, 1, 2, 3, 4].map(|seed| rig.submit(job(&model, &prompt, 9, seed)));
    rig.finish();
    assert_eq!(choices.each_ref().map(|events| events.stats().cached), [0, 192, 192, 192, 192]);
    assert_ne!(choices[0].scores(), choices[1].scores());
    assert_eq!(rig.0.load().pages.cached, 6);
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let (model, _folder) = open(&small());
    let mut rig = Rig::new(&model, 3, 2048);
    let stream = rig.submit(job(&model, &[5], 99, 0));
    let long = rig.submit(job(&model, &random_tokens(&model, 1, 900), 1, 0));
    let short = rig.submit(job(&model, &[6; 20], 1, 0));
    (0..4).for_each(|_| rig.0.step());
    assert_eq!([&stream, &long, &short].map(|events| events.scores().len()), [4, 0, 1]);
}

#[test]
fn a_cancelled_prompt_stops_at_once_and_stays_cached() {
    let (model, _folder) = open(&small());
    let (mut rig, prompt) = (Rig::new(&model, 1, 1024), random_tokens(&model, 1, 500));
    let (running, queued) = (rig.submit(job(&model, &prompt, 9, 0)), rig.submit(job(&model, &[7], 9, 0)));
    rig.0.step();
    drop((running, queued));
    rig.0.step();
    assert!(rig.0.is_idle());
    assert_eq!(rig.run(job(&model, &prompt, 9, 0)).stats().cached, 32);
}

#[test]
fn a_prompts_scores_are_those_that_wrote_it() {
    let (model, _folder) = open(&small());
    let mut rig = Rig::new(&model, 2, 1024);
    let written = rig.run(job(&model, &[5], 70, 0)).scores();
    let prompt: Vec<_> = [5].into_iter().chain(written.iter().map(|score| score.actual.token)).collect();
    assert_eq!(rig.run(Job { scores_prompt: true, ..job(&model, &prompt, 0, 0) }).scores(), written);
}

#[test]
fn a_job_that_fails_harms_no_other() {
    const POISONED: u32 = 9;
    let (mut contents, file) = (small().contents(), tempfile::NamedTempFile::new().unwrap());
    let table = &mut contents.tensors["token_embd.weight"];
    let mut embeddings = DType::F32.decode_to_vec(&table.data);
    embeddings[(POISONED * small().width) as usize] = f32::NAN;
    table.data = DType::F32.encode_to_vec(&embeddings).into();
    contents.write(file.path());
    let model = Model::open(file.path()).unwrap();

    let mut rig = Rig::new(&model, 4, 64);
    let jobs = [&[POISONED][..], &[], &[5; 65], &[5]].map(|prompt| rig.submit(job(&model, prompt, 2, 0)));
    rig.finish();
    assert!(matches!(jobs[0].0.borrow()[..], [Event::Failed(Error::NotFinite(Some(_)))]));
    assert!(matches!(jobs[1].0.borrow()[..], [Event::Failed(Error::EmptyPrompt)]));
    assert!(matches!(jobs[2].0.borrow()[..], [Event::Failed(Error::ContextExceeded { .. })]));
    assert_eq!(jobs[3].scores(), rig.run(job(&model, &[5], 2, 0)).scores());
}
