//! The settings of sampling, and the values that each may have.

use std::ops::RangeInclusive;

use kvern_base::log;
use kvern_files::{KeyError, Metadata};

use super::Stage;
use super::repetition::{Dry, Penalties};
use crate::Error;

/// The values that a setting may have, and their description.
type Allowed = (RangeInclusive<f32>, &'static str);

const FINITE: Allowed = (f32::MIN..=f32::MAX, "finite");
const NOT_NEGATIVE: Allowed = (0.0..=f32::MAX, "finite and 0 or more");
const ABOVE_ZERO: Allowed = (f32::MIN_POSITIVE..=f32::MAX, "finite and above 0");
const FROM_ONE: Allowed = (1.0..=f32::MAX, "finite and 1 or more");
const FRACTION: Allowed = (0.0..=1.0, "from 0 to 1");
const UP_TO_ONE: Allowed = (f32::MIN..=1.0, "finite and 1 at most");
const DECAY: Allowed = (0.0..=0.99, "from 0 to 0.99");

/// How tokens are chosen. By default the samplers apply in the order of the fields. They mean what they do in llama.cpp.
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
    /// Keeps the logits within this many standard deviations of the highest; 0 or less is off.
    pub top_n_sigma: f32,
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
    /// How far the temperature may fall where the model is sure, and rise where it is not; 0 or less is off.
    pub dynatemp_range: f32,
    /// The power of the candidates' relative entropy that places it within that range.
    pub dynatemp_exponent: f32,
    /// Prefers tokens of about this probability (adaptive-p); below 0 is off.
    pub adaptive_target: f32,
    /// How much of its memory of earlier tokens adaptive-p keeps at each.
    pub adaptive_decay: f32,
    /// The samplers above that apply, in order.
    pub order: Vec<Stage>,
    /// The version of Mirostat, which replaces all of them but a fixed temperature; 0 is off.
    pub mirostat: usize,
    /// The surprise that Mirostat aims for, in bits.
    pub mirostat_tau: f32,
    /// Its learning rate.
    pub mirostat_eta: f32,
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
            top_n_sigma: -1.0,
            top_k: 40,
            typical: 1.0,
            top_p: 0.95,
            min_p: 0.05,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            temperature: 0.8,
            dynatemp_range: 0.0,
            dynatemp_exponent: 1.0,
            adaptive_target: -1.0,
            adaptive_decay: 0.9,
            order: Stage::all(),
            mirostat: 0,
            mirostat_tau: 5.0,
            mirostat_eta: 0.1,
            seed: None,
        }
    }
}

impl Sampling {
    /// The defaults, replaced by what a model's `general.sampling.*` keys recommend.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, KeyError> {
        let key = |name| format!("general.sampling.{name}");
        let mut sampling = Self::default();
        for (name, setting, (range, expected)) in [
            ("penalty_repeat", &mut sampling.penalties.repeat, ABOVE_ZERO),
            ("top_p", &mut sampling.top_p, FRACTION),
            ("min_p", &mut sampling.min_p, FRACTION),
            ("xtc_probability", &mut sampling.xtc_probability, FRACTION),
            ("xtc_threshold", &mut sampling.xtc_threshold, FRACTION),
            ("temp", &mut sampling.temperature, NOT_NEGATIVE),
            ("mirostat_tau", &mut sampling.mirostat_tau, NOT_NEGATIVE),
            ("mirostat_eta", &mut sampling.mirostat_eta, NOT_NEGATIVE),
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
        sampling.mirostat = match metadata.get::<i64>(&key("mirostat"))?.unwrap_or(0) {
            version @ 0..=2 => version as usize,
            _ => return Err(metadata.invalid(&key("mirostat"), "0, 1 or 2")),
        };
        if let Some(names) = metadata.get::<&str>(&key("sequence"))?.filter(|names| !names.is_empty()) {
            let named = |name| {
                Stage::named(name).or_else(|| {
                    log::warn!("the model recommends the sampler {name:?}, which kvern lacks");
                    None
                })
            };
            sampling.order = names.split([';', ',']).take(Stage::MAX_LISTED).filter_map(named).collect();
        }
        Ok(sampling)
    }

    /// The stages that are on, in order.
    pub(super) fn stages(&self) -> Vec<Stage> {
        if self.mirostat > 0 {
            return vec![Stage::Temperature];
        }
        let is_on = |stage: &Stage| match stage {
            Stage::Penalties => self.penalties.is_on(),
            Stage::Dry => self.dry.is_on(),
            Stage::TopNSigma => self.top_n_sigma > 0.0,
            Stage::TopK => self.top_k > 0,
            Stage::Typical => self.typical < 1.0,
            Stage::TopP => self.top_p < 1.0,
            Stage::MinP => self.min_p > 0.0,
            Stage::Xtc => self.xtc_probability > 0.0,
            Stage::Temperature => true,
            Stage::AdaptiveP => false,
        };
        self.order.iter().copied().filter(is_on).collect()
    }

    pub(super) fn has_dynamic_temperature(&self) -> bool {
        self.dynatemp_range > 0.0 && self.mirostat == 0
    }

    /// Refuses a setting that is out of range, and a bias on a token outside a vocabulary of this size.
    pub(super) fn check(&self, vocabulary: usize) -> Result<(), Error> {
        for (name, value, (range, expected)) in [
            ("repeat_penalty", self.penalties.repeat, ABOVE_ZERO),
            ("frequency_penalty", self.penalties.frequency, FINITE),
            ("presence_penalty", self.penalties.presence, FINITE),
            ("dry_multiplier", self.dry.multiplier, FINITE),
            ("dry_base", self.dry.base, FROM_ONE),
            ("typical_p", self.typical, FRACTION),
            ("top_p", self.top_p, FRACTION),
            ("min_p", self.min_p, FRACTION),
            ("xtc_probability", self.xtc_probability, FRACTION),
            ("xtc_threshold", self.xtc_threshold, FRACTION),
            ("temperature", self.temperature, NOT_NEGATIVE),
            ("top_n_sigma", self.top_n_sigma, FINITE),
            ("dynatemp_range", self.dynatemp_range, FINITE),
            ("dynatemp_exponent", self.dynatemp_exponent, NOT_NEGATIVE),
            ("adaptive_target", self.adaptive_target, UP_TO_ONE),
            ("adaptive_decay", self.adaptive_decay, DECAY),
            ("mirostat_tau", self.mirostat_tau, NOT_NEGATIVE),
            ("mirostat_eta", self.mirostat_eta, NOT_NEGATIVE),
        ] {
            if !range.contains(&value) {
                return Err(Error::Sampling(format!("{name} is {value}, but must be {expected}")));
            }
        }
        if self.mirostat > 2 {
            return Err(Error::Sampling(format!("mirostat is {}, but must be 0, 1 or 2", self.mirostat)));
        }
        if self.order.len() > Stage::MAX_LISTED {
            return Err(Error::Sampling(format!("at most {} samplers may be listed", Stage::MAX_LISTED)));
        }
        for &(token, bias) in &self.logit_bias {
            if token as usize >= vocabulary {
                return Err(Error::UnknownToken { token, vocabulary });
            }
            if bias.is_nan() {
                return Err(Error::Sampling(format!("the logit bias of token {token} is NaN")));
            }
        }
        Ok(())
    }
}
