//! The fields that say how tokens are chosen, with the ranges that the protocols give them.

use std::ops::RangeInclusive;

use kvern_runtime::limits::{MAX_BIASES, MAX_STRING_BYTES, MAX_STRINGS};
use kvern_runtime::{EncodeOptions, Sampling, Stage};
use serde_json::Value;

use crate::fields::{Field, Fields};
use crate::service::Service;
use crate::{Result, prompts};

const FRACTION: RangeInclusive<f32> = 0.0..=1.0;

pub fn sampling(fields: &mut Fields, service: &Service) -> Result<Sampling> {
    let mut sampling = service.policy.defaults.sampling.clone();
    for (names, setting, range) in [
        (&["temperature"][..], &mut sampling.temperature, 0.0..=100.0),
        (&["top_p"], &mut sampling.top_p, FRACTION),
        (&["min_p"], &mut sampling.min_p, FRACTION),
        (&["typical_p"], &mut sampling.typical, FRACTION),
        (&["xtc_probability"], &mut sampling.xtc_probability, FRACTION),
        (&["xtc_threshold"], &mut sampling.xtc_threshold, FRACTION),
        (&["repeat_penalty", "repetition_penalty"], &mut sampling.penalties.repeat, 0.01..=100.0),
        (&["presence_penalty"], &mut sampling.penalties.presence, -2.0..=2.0),
        (&["frequency_penalty"], &mut sampling.penalties.frequency, -2.0..=2.0),
        (&["dry_multiplier"], &mut sampling.dry.multiplier, 0.0..=100.0),
        (&["dry_base"], &mut sampling.dry.base, 0.0..=100.0),
        (&["top_n_sigma"], &mut sampling.top_n_sigma, -100.0..=100.0),
        (&["dynatemp_range"], &mut sampling.dynatemp_range, -100.0..=100.0),
        (&["dynatemp_exponent"], &mut sampling.dynatemp_exponent, 0.0..=100.0),
        (&["adaptive_target"], &mut sampling.adaptive_target, -100.0..=1.0),
        (&["adaptive_decay"], &mut sampling.adaptive_decay, FRACTION),
        (&["mirostat_tau"], &mut sampling.mirostat_tau, 0.0..=100.0),
        (&["mirostat_eta"], &mut sampling.mirostat_eta, 0.0..=100.0),
    ] {
        *setting = fields.take_any(names).map_or(Ok(*setting), |field| field.number(range))?;
    }
    sampling.adaptive_decay = sampling.adaptive_decay.min(0.99);
    // As in llama.cpp, such a base stands for the default.
    if sampling.dry.base < 1.0 {
        sampling.dry.base = service.policy.defaults.sampling.dry.base;
    }
    for (name, setting) in [
        ("top_k", &mut sampling.top_k),
        ("repeat_last_n", &mut sampling.penalties.window),
        ("dry_penalty_last_n", &mut sampling.dry.window),
        ("dry_allowed_length", &mut sampling.dry.allowed_length),
    ] {
        *setting = fields.take(name).map_or(Ok(Some(*setting)), |field| field.limit())?.unwrap_or(usize::MAX);
    }
    if let Some(field) = fields.take("seed") {
        let seed = field.integer(i64::MIN..=i64::MAX)?;
        sampling.seed = (seed != -1).then(|| field.value.as_u64().unwrap_or(seed.cast_unsigned()));
    }
    if let Some(field) = fields.take("dry_sequence_breakers") {
        sampling.dry.breakers = strings(field)?;
    }
    if let Some(field) = fields.take("logit_bias") {
        sampling.logit_bias.extend(logit_bias(field, service)?);
    }
    sampling.ignore_eos = fields.get("ignore_eos")?.unwrap_or(sampling.ignore_eos);
    if let Some(field) = fields.take("mirostat").filter(|field| field.value != false) {
        sampling.mirostat = field.integer(0..=2)? as usize;
    }
    if let Some(field) = fields.take("samplers") {
        sampling.order = order(field)?;
    }
    Ok(sampling)
}

/// A list of names, or a string of letters. Front ends list samplers that llama.cpp has dropped, and it skips those too.
fn order(field: Field) -> Result<Vec<Stage>> {
    let names = match field.value.as_str() {
        Some(letters) => letters.chars().take(MAX_STRINGS).map(String::from).collect(),
        None => strings(field)?,
    };
    Ok(names.iter().filter_map(|name| Stage::named(name)).collect())
}

/// One string, or a list of them.
pub fn strings(field: Field) -> Result<Vec<String>> {
    let too_many = field.error(format!("may have {MAX_STRINGS} strings of {MAX_STRING_BYTES} bytes at most"));
    let strings: Vec<String> = if field.value.is_string() { vec![field.parse()?] } else { field.parse()? };
    let fits = strings.len() <= MAX_STRINGS && strings.iter().all(|text| text.len() <= MAX_STRING_BYTES);
    if fits { Ok(strings) } else { Err(too_many) }
}

/// OpenAI's object from ids to amounts, or llama.cpp's pairs, in which a text stands for its tokens and `false`
/// rules them out.
fn logit_bias(field: Field, service: &Service) -> Result<Vec<(u32, f32)>> {
    let path = field.path.clone();
    let pairs: Vec<(Value, Value)> = match field.value {
        Value::Object(map) => map
            .into_iter()
            .map(|(key, bias)| (key.parse::<i64>().map_or(key.into(), Value::from), bias))
            .collect(),
        _ => field.parse()?,
    };
    let mut biases = Vec::new();
    for (token, bias) in pairs {
        let [token, bias] = [token, bias].map(|value| Field { path: path.clone(), value });
        let bias = if bias.value == false { f32::NEG_INFINITY } else { bias.number(-1e9..=1e9)? };
        let tokens = match &token.value {
            Value::String(text) => {
                service.runtime().tokenize(text, EncodeOptions { add_bos: false, parse_special: true })?
            }
            _ => vec![prompts::token(&token, service)?],
        };
        biases.extend(tokens.into_iter().map(|token| (token, bias)));
        if biases.len() > MAX_BIASES {
            return Err(token.error(format!("may name {MAX_BIASES} tokens at most")));
        }
    }
    Ok(biases)
}
