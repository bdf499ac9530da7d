//! The flags that choose how tokens are sampled.

use clap::{Args, FromArgMatches};
use itertools::Itertools;
use kvern_runtime::{Dry, Penalties, Sampling, Stage};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::values::{Limit, above_zero, count, finite, fraction, limit, logit_bias, not_negative, real};
use crate::input::unescape;
use crate::outcome::{Failure, Result};

/// Each is serialized by the name of the server's field.
#[derive(Args, Clone, Serialize)]
#[command(about = None, long_about = None, next_help_heading = "Sampling (a model's file may replace the defaults)")]
pub struct SamplingFlags {
    /// Temperature; 0 takes the likeliest token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "T", value_parser = finite)]
    #[serde(rename = "temperature")]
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
    #[serde(rename = "typical_p")]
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
    #[serde(skip)]
    dry_sequence_breaker: Vec<String>,
    /// The chance of excluding the top choices [default: 0]
    #[arg(long, value_name = "P", value_parser = fraction, hide = true)]
    xtc_probability: Option<f32>,
    /// The probability that makes a top choice [default: 0.1]
    #[arg(long, value_name = "P", value_parser = fraction, hide = true)]
    xtc_threshold: Option<f32>,
    /// Add to a token's logit, as in 15043+1 or 2-inf; repeatable
    #[arg(short, long, value_name = "ID±X", value_parser = logit_bias, hide = true)]
    #[serde(skip)]
    logit_bias: Vec<(u32, f32)>,
    /// Never choose a token that ends the answer
    #[arg(long, hide = true)]
    #[serde(skip)]
    ignore_eos: bool,
    /// Keep logits within so many standard deviations of the top; -1 is off [default: -1]
    #[arg(long, alias = "top-nsigma", value_name = "N", value_parser = finite, hide = true)]
    top_n_sigma: Option<f32>,
    /// How far the temperature moves with the entropy [default: 0]
    #[arg(long, value_name = "T", value_parser = finite, hide = true)]
    dynatemp_range: Option<f32>,
    /// The power of the entropy that moves it [default: 1]
    #[arg(long = "dynatemp-exp", value_name = "X", value_parser = not_negative, hide = true)]
    dynatemp_exponent: Option<f32>,
    /// Prefer tokens of about this probability; -1 is off [default: -1]
    #[arg(long, value_name = "P", value_parser = |text: &str| real(text, f32::MIN..=1.0, "1 at most"), hide = true)]
    adaptive_target: Option<f32>,
    /// How long that remembers earlier tokens [default: 0.9]
    #[arg(long, value_name = "X", value_parser = |text: &str| real(text, 0.0..=0.99, "0 to 0.99"), hide = true)]
    adaptive_decay: Option<f32>,
    /// Mirostat 1 or 2, in place of all samplers but the temperature [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=2), hide = true)]
    mirostat: Option<u8>,
    /// The surprise that it aims for, in bits [default: 5]
    #[arg(long = "mirostat-ent", value_name = "X", value_parser = not_negative, hide = true)]
    mirostat_tau: Option<f32>,
    /// Its learning rate [default: 0.1]
    #[arg(long = "mirostat-lr", value_name = "X", value_parser = not_negative, hide = true)]
    mirostat_eta: Option<f32>,
    /// The samplers that apply, in order, with ; between them, or their letters
    #[arg(long, aliases = ["sampler-seq", "sampling-seq"], value_name = "NAMES", value_parser = order, hide = true)]
    #[serde(skip)]
    samplers: Option<Order>,
}

#[derive(Clone)]
struct Order(Vec<Stage>);

fn order(text: &str) -> std::result::Result<Order, String> {
    let by_names =
        text.split([';', ',']).filter(|name| !name.is_empty()).map(Stage::named).collect::<Option<_>>();
    let stages = by_names.or_else(|| text.chars().map(|letter| Stage::named(&letter.to_string())).collect());
    stages
        .map(Order)
        .ok_or_else(|| format!("expected some of {}", Stage::all().into_iter().map(Stage::name).join(";")))
}

impl SamplingFlags {
    /// `base`, with the settings that flags replace.
    pub fn over(&self, base: Sampling) -> Result<Sampling> {
        let window =
            |flag: Option<Limit>, base| flag.map_or(base, |Limit(count)| count.unwrap_or(usize::MAX));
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
                breakers: self.breakers()?.unwrap_or(base.dry.breakers),
            },
            top_k: window(self.top_k, base.top_k),
            typical: self.typical.unwrap_or(base.typical),
            top_p: self.top_p.unwrap_or(base.top_p),
            min_p: self.min_p.unwrap_or(base.min_p),
            xtc_probability: self.xtc_probability.unwrap_or(base.xtc_probability),
            xtc_threshold: self.xtc_threshold.unwrap_or(base.xtc_threshold),
            // As in llama.cpp, any temperature below zero is greedy.
            temperature: self.temp.unwrap_or(base.temperature).max(0.0),
            top_n_sigma: self.top_n_sigma.unwrap_or(base.top_n_sigma),
            dynatemp_range: self.dynatemp_range.unwrap_or(base.dynatemp_range),
            dynatemp_exponent: self.dynatemp_exponent.unwrap_or(base.dynatemp_exponent),
            adaptive_target: self.adaptive_target.unwrap_or(base.adaptive_target),
            adaptive_decay: self.adaptive_decay.unwrap_or(base.adaptive_decay),
            order: self.samplers.clone().map_or(base.order, |Order(stages)| stages),
            mirostat: self.mirostat.map_or(base.mirostat, usize::from),
            mirostat_tau: self.mirostat_tau.unwrap_or(base.mirostat_tau),
            mirostat_eta: self.mirostat_eta.unwrap_or(base.mirostat_eta),
            seed: self.seed.map_or(base.seed, |Limit(seed)| seed.map(|seed| seed as u64)),
        })
    }

    /// Those that were given, as the fields of a request to a server.
    pub fn fields(&self) -> Result<Map<String, Value>> {
        // By way of text, 0.8 does not widen to 0.800000011920929.
        let mut fields: Map<String, Value> = serde_json::from_str(&serde_json::to_string(self)?)?;
        let bias = |&(token, bias): &(u32, f32)| match bias {
            f32::NEG_INFINITY => json!([token, false]),
            _ => json!([token, bias.clamp(-1e9, 1e9)]),
        };
        let biases = (!self.logit_bias.is_empty()).then(|| self.logit_bias.iter().map(bias).collect_vec());
        let names =
            self.samplers.as_ref().map(|Order(stages)| stages.iter().map(|stage| stage.name()).collect_vec());
        fields.extend([
            ("logit_bias".into(), json!(biases)),
            ("samplers".into(), json!(names)),
            ("dry_sequence_breakers".into(), json!(self.breakers()?)),
            ("ignore_eos".into(), json!(self.ignore_eos.then_some(true))),
        ]);
        fields.retain(|_, value| !value.is_null());
        Ok(fields)
    }

    /// Takes one more flag, by its name without dashes or by that of its field.
    pub fn set(&mut self, name: &str, value: &str) -> Result {
        let command = Self::augment_args_for_update(clap::Command::new("/set").no_binary_name(true));
        let spelled = name.trim_start_matches('-').replace('_', "-");
        let is_named = |arg: &&clap::Arg| {
            let mut names = arg.get_all_aliases().into_iter().flatten().chain(arg.get_long());
            arg.get_action().takes_values() && (arg.get_id() == name || names.any(|name| name == spelled))
        };
        let Some(long) = command.get_arguments().find(is_named).and_then(clap::Arg::get_long) else {
            return Err(Failure::Usage(format!(
                "there is no setting {name}; try temp, top-k, top-p, min-p or seed"
            )));
        };
        let word = format!("--{long}={value}");
        let matches = command.try_get_matches_from([word]).map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            Failure::Usage(format!("{name} cannot be {value:?}: {cause}"))
        })?;
        let ignore_eos = self.ignore_eos;
        self.update_from_arg_matches(&matches)?;
        self.ignore_eos = ignore_eos;
        Ok(())
    }

    /// Moves any seed on by one.
    pub fn next_seed(&mut self) {
        if let Some(Limit(Some(seed))) = &mut self.seed {
            *seed = seed.wrapping_add(1);
        }
    }

    fn breakers(&self) -> Result<Option<Vec<String>>> {
        let after_none = self.dry_sequence_breaker.rsplit(|text| text == "none").next().unwrap_or_default();
        let breakers = after_none.iter().map(|text| unescape(text)).collect::<Result<_>>()?;
        Ok((!self.dry_sequence_breaker.is_empty()).then_some(breakers))
    }
}
