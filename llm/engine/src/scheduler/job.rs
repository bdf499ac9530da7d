//! What is asked of the scheduler, and what it gives back.

use kvern_grammar::Validation;

use crate::{Error, Pooler, Prompt, Sampler, Score, Stats};

/// A prompt, and what to make of it.
pub struct Job {
    /// The whole prompt.
    pub prompt: Prompt,
    /// How much of it the next prompt is likely to begin with, if not all: in a chat, what precedes the
    /// generation prompt. Sliding and recurrent layers keep a checkpoint there.
    pub settled: Option<usize>,
    /// How it uses the KV cache.
    pub cache: CacheUse,
    /// What its rows of output become.
    pub work: Work,
}

/// What a job makes of the model's output.
pub enum Work {
    /// Tokens that continue the prompt.
    Generate(Box<Decoding>),
    /// One vector: an embedding, or the scores of a ranking head.
    Pool(Pooler),
}

/// How a prompt is continued.
pub struct Decoding {
    /// Chooses the tokens.
    pub sampler: Sampler,
    /// The most tokens to generate. The context caps it.
    pub max_tokens: Option<usize>,
    /// Gives each token a [`Score`], with this many of the likeliest.
    pub logprobs: Option<usize>,
    /// With `logprobs`, also scores the prompt, none of which can then come from the cache.
    pub scores_prompt: bool,
}

/// What a job takes from the KV cache, and what it leaves there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheUse {
    /// It shares full pages with other jobs, through the prefix cache.
    #[default]
    Prefix,
    /// It computes its whole prompt, and leaves the pages in the prefix cache.
    Refresh,
    /// It takes over the sequence of the latest such job, and keeps every token that the two have in common.
    /// This suits one user's conversation: memory holds no more than that, and prefill takes the longest steps.
    Session,
    /// It takes nothing and leaves nothing.
    Off,
}

/// Names a job that has been submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId {
    /// The number that its request was given.
    pub request: u64,
    /// Its place among the jobs of that request.
    pub index: usize,
}

/// Lets whoever parses an answer decide some of its tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Steering {
    /// The sampler decides.
    #[default]
    Free,
    /// A step gives this many tokens at most, however many drafts prove right, as the one after may be forced.
    Within(usize),
    /// The next step gives only this token, or another if a grammar rules it out.
    Force(u32),
}

/// Something that a step did for a job.
#[derive(Debug)]
pub struct Output {
    /// The job.
    pub job: JobId,
    /// Its counts and times after this output. They have a `finish` if that was the last of an answer.
    pub stats: Stats,
    /// What was done.
    pub kind: OutputKind,
    /// With an end token, any check that the answer must still pass. It is too slow to be part of a step.
    pub validation: Option<Validation>,
}

/// The kinds of [`Output`].
#[derive(Debug)]
pub enum OutputKind {
    /// More of the prompt was computed, which gave no token yet.
    Prefill,
    /// The next scores of the prompt. They start at its second token, as nothing predicts the first.
    PromptScores(Vec<Score>),
    /// The next token of the answer, with its score if that was asked for.
    Token(u32, Option<Score>),
    /// The result of [`Work::Pool`], which ends the job.
    Pooled(Vec<f32>),
    /// The job cannot go on. Others do.
    Failed(Error),
}

impl Job {
    /// A job that continues `prompt`, through the prefix cache.
    pub fn generate(prompt: impl Into<Prompt>, decoding: Decoding) -> Self {
        let work = Work::Generate(Box::new(decoding));
        Self { prompt: prompt.into(), settled: None, cache: CacheUse::Prefix, work }
    }

    /// A job that pools `prompt` into a vector.
    pub fn pool(prompt: impl Into<Prompt>, pooler: Pooler) -> Self {
        Self { prompt: prompt.into(), settled: None, cache: CacheUse::Off, work: Work::Pool(pooler) }
    }
}

impl Decoding {
    /// With no limit and no scores.
    pub fn new(sampler: Sampler) -> Self {
        Self { sampler, max_tokens: None, logprobs: None, scores_prompt: false }
    }
}

impl Output {
    /// Whether the job has ended with it.
    pub fn is_last(&self) -> bool {
        self.stats.finish.is_some() || matches!(self.kind, OutputKind::Pooled(_) | OutputKind::Failed(_))
    }
}
