//! Chooses the next token from a row of logits.

mod candidates;
mod constrained;
mod drawing;
mod repetition;
mod settings;
mod stage;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use kvern_grammar::{Constraint, Validation};
use kvern_models::Model;
use kvern_plan::Entry;
use kvern_text::Tokenizer;

use crate::{Error, Row};
use candidates::{Candidates, LOWEST_TEMPERATURE};
use constrained::Constrained;
use drawing::Drawing;
pub use repetition::{Dry, Penalties};
pub use settings::Sampling;
pub use stage::Stage;

/// The highest top-k for which candidates may be found without a look at every token.
const FEW_CANDIDATES: usize = 100;

/// Added to the logit of a token that must come next. Only an absurd or infinite bias or penalty outweighs it.
const INSISTENCE: f32 = 1e12;

/// Applies a [`Sampling`], with one stream of random numbers.
pub struct Sampler {
    sampling: Sampling,
    /// The penalties that come before every filter. They work on the whole row, so that top-k can then skip most of it.
    penalties: Vec<Stage>,
    /// The other stages that are on.
    stages: Vec<Stage>,
    drawing: Drawing,
    tokenizer: Arc<Tokenizer>,
    vocabulary: usize,
    rng: fastrand::Rng,
    adjusted: Vec<f32>,
    scratch: repetition::Scratch,
    candidates: Candidates,
    constrained: Option<Constrained>,
}

impl Sampler {
    /// A sampler for the vocabulary of `model`, if the settings are in range.
    pub fn new(mut sampling: Sampling, model: &Model) -> Result<Self, Error> {
        let (tokenizer, vocabulary) = (model.tokenizer(), model.config().vocabulary);
        sampling.check(vocabulary)?;
        if sampling.ignore_eos {
            let ends = (0..vocabulary as u32).filter(|&token| tokenizer.ends_generation(token));
            sampling.logit_bias.extend(ends.map(|token| (token, f32::NEG_INFINITY)));
        }
        let suppressed = tokenizer.suppressed().iter().filter(|&&token| (token as usize) < vocabulary);
        sampling.logit_bias.extend(suppressed.map(|&token| (token, f32::NEG_INFINITY)));
        Ok(Self::start(sampling, tokenizer.clone(), vocabulary))
    }

    /// A sampler for choice `number` of several: it has the same settings and constraint, and a seed that much higher.
    pub fn fork(&self, number: usize) -> Self {
        let seed = self.sampling.seed.map(|seed| seed.wrapping_add(number as u64));
        let mut fork =
            Self::start(Sampling { seed, ..self.sampling.clone() }, self.tokenizer.clone(), self.vocabulary);
        fork.constrain(self.constrained.as_ref().map(|constrained| constrained.constraint.clone()));
        fork
    }

    fn start(sampling: Sampling, tokenizer: Arc<Tokenizer>, vocabulary: usize) -> Self {
        // `Rng::new` would make a handle for the thread, which leaks on the main thread of a C program.
        let rng = fastrand::Rng::with_seed(sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())));
        let mut penalties = sampling.stages();
        let leading =
            penalties.iter().take_while(|stage| matches!(stage, Stage::Penalties | Stage::Dry)).count();
        let stages = penalties.split_off(leading);
        Self {
            drawing: Drawing::new(&sampling),
            sampling,
            penalties,
            stages,
            tokenizer,
            vocabulary,
            rng,
            adjusted: Vec::new(),
            scratch: repetition::Scratch::default(),
            candidates: Candidates::default(),
            constrained: None,
        }
    }

    /// From now on, chooses only tokens that `constraint` allows, and moves it past each. `None` lifts that.
    pub fn constrain(&mut self, constraint: Option<Constraint>) {
        self.constrained = constraint.map(Constrained::new);
    }

    /// What remains to be checked of a constrained answer, once it has ended.
    pub fn validation(&self) -> Option<Validation> {
        self.constrained.as_ref()?.constraint.validation()
    }

    /// Whether a request can make a token take long to sample.
    pub(crate) fn may_be_slow(&self) -> bool {
        self.constrained.is_some() || self.sampling.dry.is_on()
    }

    /// Whether a token ends generation.
    pub(crate) fn is_end(&self, token: u32) -> bool {
        self.tokenizer.ends_generation(token)
    }

    /// Chooses the token to follow `history`, given the finite `logits` of its last token.
    pub fn sample(&mut self, logits: &[f32], history: &[u32]) -> Result<u32, Error> {
        let (top_k, excludes_top) = self.begin();
        self.gather(logits, history, top_k)?;
        self.choose(history, excludes_top)
    }

    /// The same token, but from the highest logits alone wherever those settle it.
    pub(crate) fn sample_row(&mut self, row: &mut Row, history: &[u32]) -> Result<u32, Error> {
        let (top_k, excludes_top) = self.begin();
        if !row.highest()?.is_some_and(|highest| self.gather_highest(highest, history, top_k)) {
            self.gather(row.whole()?, history, top_k)?;
        }
        self.choose(history, excludes_top)
    }

    /// Chooses `token` unless the grammar rules it out. It goes the usual way, so that the grammar follows it.
    pub(crate) fn force(&mut self, token: u32, row: &mut Row, history: &[u32]) -> Result<u32, Error> {
        let mut logits = row.whole()?.to_vec();
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit += INSISTENCE;
        }
        let (_, excludes_top) = self.begin();
        self.gather(&logits, history, 1)?;
        self.choose(history, excludes_top)
    }

    /// The tokens that the last one was drawn from, with the chance that each had.
    pub fn distribution(&self) -> impl Iterator<Item = (u32, f32)> {
        self.candidates.probabilities()
    }

    /// How many of the likeliest tokens can matter to this choice, and whether the top choices are excluded.
    fn begin(&mut self) -> (usize, bool) {
        let Sampling { xtc_probability, temperature, top_k, .. } = self.sampling;
        let excludes_top = self.rng.f32() < xtc_probability;
        let spares_likeliest = |stage: &&Stage| match stage {
            Stage::TopNSigma | Stage::TopK | Stage::TopP | Stage::MinP => true,
            Stage::Xtc => !excludes_top,
            _ => false,
        };
        let is_greedy = temperature < LOWEST_TEMPERATURE && !self.sampling.has_dynamic_temperature();
        let top_k = match (self.stages.first(), self.stages.iter().find(|stage| !spares_likeliest(stage))) {
            (_, Some(Stage::Temperature)) if is_greedy => 1,
            (Some(Stage::TopK), _) => top_k,
            _ => usize::MAX,
        };
        (top_k, excludes_top)
    }

    fn adjusts(&self) -> bool {
        !self.sampling.logit_bias.is_empty() || !self.penalties.is_empty()
    }

    /// Applies the bias and the first penalties to the copy of the logits.
    fn adjust(&mut self, history: &[u32]) {
        let Self { sampling, penalties, tokenizer, adjusted, scratch, .. } = self;
        for &(token, bias) in &sampling.logit_bias {
            adjusted[token as usize] = (adjusted[token as usize] + bias.min(f32::MAX)).min(f32::MAX);
        }
        penalties.iter().for_each(|&stage| penalise(stage, sampling, adjusted, history, tokenizer, scratch));
    }

    fn gather(&mut self, unbiased: &[f32], history: &[u32], top_k: usize) -> Result<(), Error> {
        // A row can take 1 MiB, so it is copied only to be changed.
        let logits = if self.adjusts() {
            unbiased.clone_into(&mut self.adjusted);
            self.adjust(history);
            &self.adjusted
        } else {
            unbiased
        };
        let any_left = match self.constrained.as_mut().filter(|it| it.constraint.is_triggered()) {
            Some(constrained) => constrained.top_k(&mut self.candidates, logits, unbiased, top_k)?,
            None => self.candidates.top_k(logits, top_k),
        };
        if any_left { Ok(()) } else { Err(Error::NothingToSample) }
    }

    /// False if a token that is not listed might be a candidate.
    fn gather_highest(&mut self, highest: &[Entry], history: &[u32], top_k: usize) -> bool {
        if self.constrained.is_some() || top_k > FEW_CANDIDATES.min(highest.len()) {
            return false;
        }
        if !self.adjusts() {
            self.candidates.top_k_of(highest, top_k);
            return true;
        }
        // The others stand in at their upper bound. No adjustment puts a lower logit above a higher one's result.
        let bound = highest.iter().map(|entry| entry.value).fold(f32::INFINITY, f32::min).next_down();
        self.adjusted.clear();
        self.adjusted.resize(self.vocabulary, bound);
        highest.iter().for_each(|entry| self.adjusted[entry.position as usize] = entry.value);
        self.adjust(history);
        self.candidates.top_k(&self.adjusted, top_k)
            && self.candidates.tokens().all(|token| highest.iter().any(|entry| entry.position == token))
    }

    fn choose(&mut self, history: &[u32], excludes_top: bool) -> Result<u32, Error> {
        // In one order, so that a seed gives the same text however they were found.
        if self.candidates.len() <= FEW_CANDIDATES {
            self.candidates.sort();
        }
        for index in 0..self.stages.len() {
            self.apply(index, history, excludes_top);
        }
        let token = self.drawing.draw(&mut self.candidates, &self.sampling, self.vocabulary, self.rng.f64());
        if let Some(constrained) = &mut self.constrained {
            constrained.constraint.advance(token)?;
        }
        Ok(token)
    }

    fn apply(&mut self, index: usize, history: &[u32], excludes_top: bool) {
        let Self { sampling, stages, candidates, adjusted, tokenizer, scratch, .. } = self;
        match stages[index] {
            stage @ (Stage::Penalties | Stage::Dry) => {
                adjusted.resize(self.vocabulary, 0.0);
                candidates
                    .change_in(adjusted, |row| penalise(stage, sampling, row, history, tokenizer, scratch));
            }
            Stage::TopNSigma => candidates.top_n_sigma(sampling.top_n_sigma),
            Stage::TopK => candidates.truncate(sampling.top_k),
            Stage::Typical => candidates.typical(sampling.typical),
            Stage::TopP => {
                let is_before_min_p = stages.get(index + 1) == Some(&Stage::MinP);
                candidates.top_p(sampling.top_p, if is_before_min_p { sampling.min_p } else { 0.0 });
            }
            Stage::MinP => candidates.min_p(sampling.min_p),
            Stage::Xtc if excludes_top => candidates.exclude_top(sampling.xtc_threshold),
            Stage::Temperature if sampling.has_dynamic_temperature() => {
                let Sampling { temperature, dynatemp_range: range, dynatemp_exponent: exponent, .. } =
                    *sampling;
                let (lowest, highest) = ((temperature - range).max(0.0), temperature + range);
                let share = candidates.relative_entropy().powf(exponent);
                candidates.temper((lowest + (highest - lowest) * share).min(f32::MAX));
            }
            Stage::Temperature => candidates.temper(sampling.temperature),
            Stage::Xtc | Stage::AdaptiveP => {}
        }
    }
}

fn penalise(
    stage: Stage,
    sampling: &Sampling,
    logits: &mut [f32],
    history: &[u32],
    tokenizer: &Tokenizer,
    scratch: &mut repetition::Scratch,
) {
    if stage == Stage::Dry {
        sampling.dry.apply(logits, history, |token| tokenizer.token_bytes(token), scratch);
    } else {
        sampling.penalties.apply(logits, history, scratch);
    }
}
