//! The flags that choose how tokens are sampled.

use clap::Args;
use kvern_runtime::{Dry, Penalties, Sampling};

use super::values::{Limit, above_zero, count, finite, fraction, limit, logit_bias, real};
use crate::input::unescape;
use crate::outcome::Result;

#[derive(Args)]
#[command(next_help_heading = "Sampling (a model's file may replace the defaults)")]
pub struct SamplingFlags {
    /// Temperature; 0 takes the likeliest token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "T", value_parser = finite)]
    temp: Option<f32>,
    /// Keep the likeliest tokens; 0 is off [default: 40]
    #[arg(long, value_name = "N", value_parser = limit)]
    top_k: Option<Limit>,
    /// Keep this much probability [default: 0.95]
    #[arg(long, value_name = "P", value_parser = fraction)]
    top_p: Option<f32>,
    /// Keep tokens with this share of the top probability [default: 0.05]
    #[arg(long, value_name = "P", value_parser = fraction)]
    min_p: Option<f32>,
    /// Keep this much of the most typical probability [default: 1]
    #[arg(long, alias = "typical-p", value_name = "P", value_parser = fraction, hide = true)]
    typical: Option<f32>,
    /// Make the choices repeatable; -1 is random
    #[arg(short, long, value_name = "N", value_parser = limit)]
    seed: Option<Limit>,
    /// Divide recent tokens' logits [default: 1]
    #[arg(long, value_name = "X", value_parser = above_zero)]
    repeat_penalty: Option<f32>,
    /// Subtract from recent tokens' logits [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    presence_penalty: Option<f32>,
    /// Subtract for each recent use [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    frequency_penalty: Option<f32>,
    /// Tokens that count as recent; -1 is all [default: 64]
    #[arg(long, value_name = "N", value_parser = limit, hide = true)]
    repeat_last_n: Option<Limit>,
    /// Penalise repeated runs of tokens [default: 0]
    #[arg(long, value_name = "X", value_parser = finite, hide = true)]
    dry_multiplier: Option<f32>,
    /// Growth of that penalty with a run's length [default: 1.75]
    #[arg(long, value_name = "X", value_parser = |text: &str| real(text, 1.0..=f32::MAX, "1 or more"), hide = true)]
    dry_base: Option<f32>,
    /// The longest run without it [default: 2]
    #[arg(long, value_name = "N", value_parser = count, hide = true)]
    dry_allowed_length: Option<usize>,
    /// Tokens searched for runs [default: -1, all]
    #[arg(long, value_name = "N", value_parser = limit, hide = true)]
    dry_penalty_last_n: Option<Limit>,
    /// Text that ends a run, or none; repeatable [default: \n : " *]
    #[arg(long, value_name = "S", hide = true)]
    dry_sequence_breaker: Vec<String>,
    /// The chance of excluding the top choices [default: 0]
    #[arg(long, value_name = "P", value_parser = fraction, hide = true)]
    xtc_probability: Option<f32>,
    /// The probability that makes a top choice [default: 0.1]
    #[arg(long, value_name = "P", value_parser = fraction, hide = true)]
    xtc_threshold: Option<f32>,
    /// Add to a token's logit, as in 15043+1 or 2-inf; repeatable
    #[arg(short, long, value_name = "ID±X", value_parser = logit_bias, hide = true)]
    logit_bias: Vec<(u32, f32)>,
    /// Never choose a token that ends the answer
    #[arg(long, hide = true)]
    ignore_eos: bool,
}

impl SamplingFlags {
    /// `base`, with the settings that flags replace.
    pub fn over(&self, base: Sampling) -> Result<Sampling> {
        let window =
            |flag: Option<Limit>, base| flag.map_or(base, |Limit(count)| count.unwrap_or(usize::MAX));
        let breakers = match &self.dry_sequence_breaker[..] {
            [] => base.dry.breakers,
            given => {
                let after_none = given.rsplit(|text| text == "none").next().unwrap_or_default();
                after_none.iter().map(|text| unescape(text)).collect::<Result<_>>()?
            }
        };
        Ok(Sampling {
            logit_bias: self.logit_bias.clone(),
            ignore_eos: self.ignore_eos,
            penalties: Penalties {
                window: window(self.repeat_last_n, base.penalties.window),
                repeat: self.repeat_penalty.unwrap_or(base.penalties.repeat),
                frequency: self.frequency_penalty.unwrap_or(base.penalties.frequency),
                presence: self.presence_penalty.unwrap_or(base.penalties.presence),
            },
            dry: Dry {
                multiplier: self.dry_multiplier.unwrap_or(base.dry.multiplier),
                base: self.dry_base.unwrap_or(base.dry.base),
                allowed_length: self.dry_allowed_length.unwrap_or(base.dry.allowed_length),
                window: window(self.dry_penalty_last_n, base.dry.window),
                breakers,
            },
            top_k: window(self.top_k, base.top_k),
            typical: self.typical.unwrap_or(base.typical),
            top_p: self.top_p.unwrap_or(base.top_p),
            min_p: self.min_p.unwrap_or(base.min_p),
            xtc_probability: self.xtc_probability.unwrap_or(base.xtc_probability),
            xtc_threshold: self.xtc_threshold.unwrap_or(base.xtc_threshold),
            // As in llama.cpp, any temperature below zero is greedy.
            temperature: self.temp.unwrap_or(base.temperature).max(0.0),
            seed: self.seed.map_or(base.seed, |Limit(seed)| seed.map(|seed| seed as u64)),
        })
    }
}
