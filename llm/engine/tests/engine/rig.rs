//! A scheduler, and the outputs of each job that it was given.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use kvern_engine::{
    Decoding, Engine, Job, JobId, Output, OutputKind, Sampler, Sampling, Scheduler, Score, Speculation, Stats,
};
use kvern_models::Model;

/// Its job is cancelled once the test drops it.
#[derive(Clone, Default)]
pub struct Outputs(pub Rc<RefCell<Vec<Output>>>);

impl Outputs {
    pub fn tokens(&self) -> Vec<u32> {
        let token =
            |output: &Output| if let OutputKind::Token(token, _) = output.kind { Some(token) } else { None };
        self.0.borrow().iter().filter_map(token).collect()
    }

    pub fn scores(&self) -> Vec<Score> {
        let scores = |output: &Output| match &output.kind {
            OutputKind::PromptScores(scores) => scores.clone(),
            OutputKind::Token(_, score) => vec![score.clone().unwrap()],
            _ => vec![],
        };
        self.0.borrow().iter().flat_map(scores).collect()
    }

    /// Of an answer that is complete.
    pub fn stats(&self) -> Stats {
        match self.0.borrow().last() {
            Some(last) if last.stats.finish.is_some() => last.stats,
            last => panic!("{last:?}"),
        }
    }

    /// The only output.
    pub fn take(&self) -> OutputKind {
        let [only] = self.0.take().try_into().unwrap();
        only.kind
    }
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub steps: usize,
    jobs: HashMap<JobId, Outputs>,
    requests: u64,
}

impl Rig {
    pub fn new(engine: Engine) -> Self {
        Self::speculating(engine, Speculation::default())
    }

    pub fn speculating(engine: Engine, speculation: Speculation) -> Self {
        Self { scheduler: Scheduler::new(engine, speculation), steps: 0, jobs: HashMap::new(), requests: 0 }
    }

    pub fn submit(&mut self, job: Job) -> Outputs {
        self.submit_request([job]).remove(0)
    }

    pub fn submit_request(&mut self, jobs: impl IntoIterator<Item = Job>) -> Vec<Outputs> {
        self.requests += 1;
        let submit = |(index, job)| {
            let id = JobId { request: self.requests, index };
            self.scheduler.submit(id, job);
            self.jobs.entry(id).or_default().clone()
        };
        jobs.into_iter().enumerate().map(submit).collect()
    }

    /// The first job of the latest request.
    pub fn latest(&self) -> JobId {
        JobId { request: self.requests, index: 0 }
    }

    pub fn step(&mut self) {
        for (id, _) in self.jobs.extract_if(|_, outputs| Rc::strong_count(&outputs.0) == 1) {
            self.scheduler.cancel(id);
        }
        let mut outputs = Vec::new();
        self.scheduler.step(&mut outputs);
        self.steps += 1;
        outputs.into_iter().for_each(|output| self.jobs[&output.job].0.borrow_mut().push(output));
    }

    pub fn finish(&mut self) {
        while !self.scheduler.is_idle() {
            self.step();
        }
    }

    pub fn run(&mut self, job: Job) -> Outputs {
        let outputs = self.submit(job);
        self.finish();
        outputs
    }
}

pub fn decoding(model: &Model, sampling: &Sampling, max_tokens: Option<usize>) -> Decoding {
    Decoding { max_tokens, ..Decoding::new(Sampler::new(sampling.clone(), model).unwrap()) }
}
