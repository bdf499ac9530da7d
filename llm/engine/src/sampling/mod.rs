//! Chooses the next token from a row of logits.

mod candidates;
mod constrained;
mod repetition;

use std::hash::{BuildHasher, RandomState};

use kvern_base::log;
use kvern_files::{KeyError, Metadata};
use kvern_models::Model;
use kvern_plan::Entry;
use kvern_text::Tokenizer;

use crate::{Constraint, Error, Row};
use candidates::Candidates;
use constrained::Constrained;
pub use repetition::{Dry, Penalties};

/// The highest top-k for which candidates may be found without a look at every token.
const FEW_CANDIDATES: usize = 100;

/// How tokens are chosen. The steps apply in the order of the fields, and mean what they do in llama.cpp.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// Amounts added to the logits of tokens. Minus infinity rules a token out.
    pub logit_bias: Vec<(u32, f32)>,
    /// Rules out every token that ends generation.
    pub ignore_eos: bool,
    /// Penalties on recent tokens.
    pub penalties: Penalties,
    /// A penalty on repeated runs of tokens.
    pub dry: Dry,
    /// Keeps this many of the likeliest tokens; 0 is off.
    pub top_k: usize,
    /// Keeps this much probability, from the tokens of the most typical surprise; 1 is off.
    pub typical: f32,
    /// Keeps this much probability, from the likeliest tokens; 1 is off.
    pub top_p: f32,
    /// Keeps tokens with at least this share of the likeliest one's probability; 0 is off.
    pub min_p: f32,
    /// The chance, for each token, that the top choices are excluded (XTC); 0 is off.
    pub xtc_probability: f32,
    /// The probability that makes a token a top choice. The least likely of those stays.
    pub xtc_threshold: f32,
    /// Divides the logits; 0 takes the likeliest token that is left.
    pub temperature: f32,
    /// Makes the choices repeatable.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            logit_bias: Vec::new(),
            ignore_eos: false,
            penalties: Penalties::default(),
            dry: Dry::default(),
            top_k: 40,
            typical: 1.0,
            top_p: 0.95,
            min_p: 0.05,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            temperature: 0.8,
            seed: None,
        }
    }
}

impl Sampling {
    /// The defaults, replaced by what a model's `general.sampling.*` keys recommend.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, KeyError> {
        let key = |name| format!("general.sampling.{name}");
        let mut sampling = Self::default();
        let fraction = (0.0..=1.0, "from 0 to 1");
        for (name, setting, (range, expected)) in [
            ("penalty_repeat", &mut sampling.penalties.repeat, (f32::MIN_POSITIVE..=f32::MAX, "above 0")),
            ("top_p", &mut sampling.top_p, fraction.clone()),
            ("min_p", &mut sampling.min_p, fraction.clone()),
            ("xtc_probability", &mut sampling.xtc_probability, fraction.clone()),
            ("xtc_threshold", &mut sampling.xtc_threshold, fraction),
            ("temp", &mut sampling.temperature, (0.0..=f32::MAX, "0 or more")),
        ] {
            *setting = metadata.get(&key(name))?.unwrap_or(*setting);
            if !range.contains(setting) {
                return Err(metadata.invalid(&key(name), expected));
            }
        }
        if let Some(top_k) = metadata.get::<i64>(&key("top_k"))? {
            sampling.top_k = top_k.try_into().unwrap_or(0);
        }
        if let Some(window) = metadata.get::<i64>(&key("penalty_last_n"))? {
            sampling.penalties.window = window.try_into().unwrap_or(usize::MAX);
        }
        if metadata.get::<i64>(&key("mirostat"))?.is_some_and(|version| version != 0) {
            log::warn!("the model recommends Mirostat sampling, which kvern lacks");
        }
        if let Some(order) = metadata.value(&key("sequence")) {
            log::warn!("the model recommends the samplers {order}, but kvern's order is fixed");
        }
        Ok(sampling)
    }
}

/// Applies a [`Sampling`], with one stream of random numbers.
pub struct Sampler<'t> {
    sampling: Sampling,
    tokenizer: &'t Tokenizer,
    rng: fastrand::Rng,
    adjusted: Vec<f32>,
    scratch: repetition::Scratch,
    candidates: Candidates,
    constrained: Option<Constrained>,
}

impl<'t> Sampler<'t> {
    /// A sampler for the vocabulary of `model`.
    pub fn new(mut sampling: Sampling, model: &'t Model) -> Result<Self, Error> {
        let (tokenizer, vocabulary) = (model.tokenizer(), model.config().vocabulary);
        crate::error::check_tokens(sampling.logit_bias.iter().map(|&(token, _)| token), vocabulary)?;
        if sampling.ignore_eos {
            let ends = (0..vocabulary as u32).filter(|&token| tokenizer.ends_generation(token));
            sampling.logit_bias.extend(ends.map(|token| (token, f32::NEG_INFINITY)));
        }
        let suppressed = tokenizer.suppressed().iter().filter(|&&token| (token as usize) < vocabulary);
        sampling.logit_bias.extend(suppressed.map(|&token| (token, f32::NEG_INFINITY)));
        // `Rng::new` would make a handle for the thread, which leaks on the main thread of a C program.
        let rng = fastrand::Rng::with_seed(sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())));
        let (adjusted, scratch, candidates) = Default::default();
        Ok(Self { sampling, tokenizer, rng, adjusted, scratch, candidates, constrained: None })
    }

    /// From now on, chooses only tokens that `constraint` allows, and moves it past each. `None` lifts that.
    pub fn constrain(&mut self, constraint: Option<Constraint>) {
        self.constrained = constraint.map(Constrained::new);
    }

    /// Whether a request can make a token take long to sample.
    pub(crate) fn may_be_slow(&self) -> bool {
        self.constrained.is_some() || self.sampling.dry.is_on()
    }

    pub(crate) fn tokenizer(&self) -> &'t Tokenizer {
        self.tokenizer
    }

    /// Chooses the token to follow `history`, given the finite `logits` of its last token.
    pub fn sample(&mut self, logits: &[f32], history: &[u32]) -> Result<u32, Error> {
        let (top_k, excludes_top) = self.begin();
        self.gather(logits, history, top_k)?;
        self.choose(top_k, excludes_top)
    }

    /// The same token, but from the highest logits alone wherever those settle it.
    pub(crate) fn sample_row(&mut self, row: &mut Row, history: &[u32]) -> Result<u32, Error> {
        let ((top_k, excludes_top), vocabulary) = (self.begin(), row.len);
        if !row.highest()?.is_some_and(|highest| self.gather_highest(highest, vocabulary, history, top_k)) {
            self.gather(row.whole()?, history, top_k)?;
        }
        self.choose(top_k, excludes_top)
    }

    /// How many candidates this token has, and whether the top choices are excluded.
    fn begin(&mut self) -> (usize, bool) {
        let Sampling { xtc_probability, temperature, typical, top_k, .. } = self.sampling;
        let excludes_top = self.rng.f32() < xtc_probability;
        let takes_likeliest = temperature <= 0.0 && typical >= 1.0 && !excludes_top;
        let top_k = match top_k {
            _ if takes_likeliest => 1,
            0 => usize::MAX,
            top_k => top_k,
        };
        (top_k, excludes_top)
    }

    fn adjusts(&self) -> bool {
        !self.sampling.logit_bias.is_empty() || self.sampling.penalties.is_on() || self.sampling.dry.is_on()
    }

    /// Applies the bias and the penalties to the copy of the logits.
    fn adjust(&mut self, history: &[u32]) {
        let Self { sampling, tokenizer, adjusted, scratch, .. } = self;
        for &(token, bias) in &sampling.logit_bias {
            adjusted[token as usize] = (adjusted[token as usize] + bias.min(f32::MAX)).min(f32::MAX);
        }
        sampling.penalties.apply(adjusted, history, scratch);
        sampling.dry.apply(adjusted, history, |token| tokenizer.token_bytes(token), scratch);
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
        let any_left = match &mut self.constrained {
            Some(constrained) => constrained.top_k(&mut self.candidates, logits, unbiased, top_k)?,
            None => self.candidates.top_k(logits, top_k),
        };
        if any_left { Ok(()) } else { Err(Error::NothingToSample) }
    }

    /// False if a token that is not listed might be a candidate.
    fn gather_highest(
        &mut self,
        highest: &[Entry],
        vocabulary: usize,
        history: &[u32],
        top_k: usize,
    ) -> bool {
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
        self.adjusted.resize(vocabulary, bound);
        highest.iter().for_each(|entry| self.adjusted[entry.position as usize] = entry.value);
        self.adjust(history);
        self.candidates.top_k(&self.adjusted, top_k)
            && self.candidates.tokens().all(|token| highest.iter().any(|entry| entry.position == token))
    }

    fn choose(&mut self, top_k: usize, excludes_top: bool) -> Result<u32, Error> {
        let Self { sampling, rng, candidates, constrained, .. } = self;
        // In one order, so that a seed gives the same text however they were found.
        if top_k <= FEW_CANDIDATES {
            candidates.sort();
        }
        if sampling.typical < 1.0 {
            candidates.typical(sampling.typical);
        }
        if sampling.top_p < 1.0 {
            candidates.top_p(sampling.top_p, sampling.min_p);
        } else if sampling.min_p > 0.0 {
            candidates.min_p(sampling.min_p);
        }
        if excludes_top {
            candidates.exclude_top(sampling.xtc_threshold);
        }
        let token = candidates.draw(sampling.temperature, rng.f64());
        if let Some(constrained) = constrained {
            constrained.constraint.advance(token)?;
        }
        Ok(token)
    }
}
