//! The options that choose each token.

use kvern_runtime::{Dry, Error, Penalties, Sampling, Stage};

use super::GenerateOptions;

#[derive(Clone, Debug, Default)]
pub struct SamplingSettings {
    seed: Option<u64>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    typical_p: Option<f32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    xtc_probability: Option<f32>,
    xtc_threshold: Option<f32>,
    repeat_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repeat_last_n: Option<usize>,
    dry_multiplier: Option<f32>,
    dry_base: Option<f32>,
    dry_allowed_length: Option<usize>,
    dry_penalty_last_n: Option<usize>,
    dry_sequence_breakers: Option<Vec<String>>,
    top_n_sigma: Option<f32>,
    dynatemp_range: Option<f32>,
    dynatemp_exponent: Option<f32>,
    adaptive_target: Option<f32>,
    adaptive_decay: Option<f32>,
    mirostat_tau: Option<f32>,
    mirostat_eta: Option<f32>,
    mirostat: Option<usize>,
    samplers: Option<Vec<String>>,
    logit_bias: Vec<(u32, f32)>,
    ignore_eos: bool,
}

/// # Sampling
impl GenerateOptions {
    /// Makes the choices repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.sampling.seed = Some(seed);
        self
    }

    /// Divides the logits; 0 takes the likeliest token. The default is 0.8.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// Keeps this many of the likeliest tokens; 0 keeps all. The default is 40.
    pub fn top_k(mut self, tokens: usize) -> Self {
        self.sampling.top_k = Some(tokens);
        self
    }

    /// Keeps this much probability, from the tokens of the most typical surprise. The default is 1.
    pub fn typical_p(mut self, probability: f32) -> Self {
        self.sampling.typical_p = Some(probability);
        self
    }

    /// Keeps this much probability, from the likeliest tokens. The default is 0.95.
    pub fn top_p(mut self, probability: f32) -> Self {
        self.sampling.top_p = Some(probability);
        self
    }

    /// Keeps tokens with at least this share of the likeliest one's probability. The default is 0.05.
    pub fn min_p(mut self, share: f32) -> Self {
        self.sampling.min_p = Some(share);
        self
    }

    /// The chance, for each token, that XTC excludes the top choices. The default is 0.
    pub fn xtc_probability(mut self, probability: f32) -> Self {
        self.sampling.xtc_probability = Some(probability);
        self
    }

    /// The probability that makes a token a top choice. The default is 0.1.
    pub fn xtc_threshold(mut self, probability: f32) -> Self {
        self.sampling.xtc_threshold = Some(probability);
        self
    }

    /// Divides the positive logits of recent tokens, and multiplies their negative ones. The default is 1.
    pub fn repeat_penalty(mut self, factor: f32) -> Self {
        self.sampling.repeat_penalty = Some(factor);
        self
    }

    /// Subtracts from the logits of recent tokens. The default is 0.
    pub fn presence_penalty(mut self, amount: f32) -> Self {
        self.sampling.presence_penalty = Some(amount);
        self
    }

    /// Subtracts from a token's logit for each recent use. The default is 0.
    pub fn frequency_penalty(mut self, amount: f32) -> Self {
        self.sampling.frequency_penalty = Some(amount);
        self
    }

    /// How many tokens count as recent for those three penalties. The default is 64.
    pub fn repeat_last_n(mut self, tokens: usize) -> Self {
        self.sampling.repeat_last_n = Some(tokens);
        self
    }

    /// DRY's penalty on a token that would extend a repeated run of tokens. The default is 0.
    pub fn dry_multiplier(mut self, amount: f32) -> Self {
        self.sampling.dry_multiplier = Some(amount);
        self
    }

    /// That penalty's growth with each further token. The default is 1.75.
    pub fn dry_base(mut self, factor: f32) -> Self {
        self.sampling.dry_base = Some(factor);
        self
    }

    /// The longest run that may be repeated freely. The default is 2.
    pub fn dry_allowed_length(mut self, tokens: usize) -> Self {
        self.sampling.dry_allowed_length = Some(tokens);
        self
    }

    /// How many recent tokens DRY searches. By default it searches all.
    pub fn dry_penalty_last_n(mut self, tokens: usize) -> Self {
        self.sampling.dry_penalty_last_n = Some(tokens);
        self
    }

    /// The texts that no run reaches across, in place of a line end, `:`, `"` and `*`.
    pub fn dry_sequence_breakers(mut self, texts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.sampling.dry_sequence_breakers = Some(texts.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps the logits within this many standard deviations of the highest. By default it is off.
    pub fn top_n_sigma(mut self, deviations: f32) -> Self {
        self.sampling.top_n_sigma = Some(deviations);
        self
    }

    /// How far the temperature may fall where the model is sure, and rise where it is not. The default is 0.
    pub fn dynatemp_range(mut self, range: f32) -> Self {
        self.sampling.dynatemp_range = Some(range);
        self
    }

    /// The power of the relative entropy that places the temperature within that range. The default is 1.
    pub fn dynatemp_exponent(mut self, exponent: f32) -> Self {
        self.sampling.dynatemp_exponent = Some(exponent);
        self
    }

    /// Has adaptive-p prefer tokens of about this probability. By default it is off.
    pub fn adaptive_target(mut self, probability: f32) -> Self {
        self.sampling.adaptive_target = Some(probability);
        self
    }

    /// How much of its memory of earlier tokens adaptive-p keeps at each. The default is 0.9.
    pub fn adaptive_decay(mut self, share: f32) -> Self {
        self.sampling.adaptive_decay = Some(share);
        self
    }

    /// Mirostat 1 or 2, in place of every sampler but a fixed temperature. The default is 0, which is off.
    pub fn mirostat(mut self, version: usize) -> Self {
        self.sampling.mirostat = Some(version);
        self
    }

    /// The surprise that Mirostat aims for. The default is 5.
    pub fn mirostat_tau(mut self, bits: f32) -> Self {
        self.sampling.mirostat_tau = Some(bits);
        self
    }

    /// Mirostat's learning rate. The default is 0.1.
    pub fn mirostat_eta(mut self, rate: f32) -> Self {
        self.sampling.mirostat_eta = Some(rate);
        self
    }

    /// The samplers that apply, in order. The default is `penalties`, `dry`, `top_n_sigma`, `top_k`, `typ_p`, `top_p`,
    /// `min_p`, `xtc`, `temperature` and `adaptive_p`.
    pub fn samplers(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.sampling.samplers = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Rules out every token that would end the answer.
    pub fn ignore_eos(mut self, on: bool) -> Self {
        self.sampling.ignore_eos = on;
        self
    }

    /// Adds to a token's logit. Minus infinity rules it out.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.sampling.logit_bias.push((token, bias));
        self
    }
}

impl SamplingSettings {
    /// `base`, with the settings that were given.
    pub fn over(&self, base: &Sampling) -> Result<Sampling, Error> {
        let stage = |name: &String| {
            Stage::named(name).ok_or_else(|| Error::Invalid(format!("there is no sampler {name:?}")))
        };
        let order = self.samplers.as_ref().map(|names| names.iter().map(stage).collect()).transpose()?;
        Ok(Sampling {
            logit_bias: self.logit_bias.clone(),
            ignore_eos: self.ignore_eos,
            penalties: Penalties {
                window: self.repeat_last_n.unwrap_or(base.penalties.window),
                repeat: self.repeat_penalty.unwrap_or(base.penalties.repeat),
                frequency: self.frequency_penalty.unwrap_or(base.penalties.frequency),
                presence: self.presence_penalty.unwrap_or(base.penalties.presence),
            },
            dry: Dry {
                multiplier: self.dry_multiplier.unwrap_or(base.dry.multiplier),
                base: self.dry_base.unwrap_or(base.dry.base),
                allowed_length: self.dry_allowed_length.unwrap_or(base.dry.allowed_length),
                window: self.dry_penalty_last_n.unwrap_or(base.dry.window),
                breakers: self.dry_sequence_breakers.as_ref().unwrap_or(&base.dry.breakers).clone(),
            },
            top_k: self.top_k.unwrap_or(base.top_k),
            typical: self.typical_p.unwrap_or(base.typical),
            top_p: self.top_p.unwrap_or(base.top_p),
            min_p: self.min_p.unwrap_or(base.min_p),
            xtc_probability: self.xtc_probability.unwrap_or(base.xtc_probability),
            xtc_threshold: self.xtc_threshold.unwrap_or(base.xtc_threshold),
            temperature: self.temperature.unwrap_or(base.temperature),
            top_n_sigma: self.top_n_sigma.unwrap_or(base.top_n_sigma),
            dynatemp_range: self.dynatemp_range.unwrap_or(base.dynatemp_range),
            dynatemp_exponent: self.dynatemp_exponent.unwrap_or(base.dynatemp_exponent),
            adaptive_target: self.adaptive_target.unwrap_or(base.adaptive_target),
            adaptive_decay: self.adaptive_decay.unwrap_or(base.adaptive_decay),
            mirostat_tau: self.mirostat_tau.unwrap_or(base.mirostat_tau),
            mirostat_eta: self.mirostat_eta.unwrap_or(base.mirostat_eta),
            mirostat: self.mirostat.unwrap_or(base.mirostat),
            order: order.unwrap_or_else(|| base.order.clone()),
            seed: self.seed.or(base.seed),
        })
    }
}
