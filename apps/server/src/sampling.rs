//! The fields that say how tokens are chosen, with the ranges that the protocols give them.

use std::ops::RangeInclusive;

use kvern_runtime::limits::{MAX_BIASES, MAX_STRING_BYTES, MAX_STRINGS};
use kvern_runtime::{EncodeOptions, Penalties, Sampling};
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
    ] {
        *setting = fields.take_any(names).map_or(Ok(*setting), |field| field.number(range))?;
    }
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
    if let Some(field) = fields.take("samplers") {
        keep_samplers(field, &mut sampling)?;
    }
    Ok(sampling)
}

/// Turns off the samplers that llama.cpp's list leaves out. Those that are on must come in kvern's order.
fn keep_samplers(field: Field, sampling: &mut Sampling) -> Result<()> {
    type TurnOff = fn(&mut Sampling);
    const SAMPLERS: [(&[&str], TurnOff); 8] = [
        (&["penalties", "e"], |it| {
            it.penalties = Penalties { window: it.penalties.window, ..Penalties::default() }
        }),
        (&["dry", "d"], |it| it.dry.multiplier = 0.0),
        (&["top_k", "k"], |it| it.top_k = 0),
        (&["typ_p", "typ", "typical", "typical_p", "y"], |it| it.typical = 1.0),
        (&["top_p", "nucleus", "p"], |it| it.top_p = 1.0),
        (&["min_p", "m"], |it| it.min_p = 0.0),
        (&["xtc", "x"], |it| it.xtc_probability = 0.0),
        (&["temperature", "temp", "t"], |it| it.temperature = 1.0),
    ];
    let disorder = field.error(
        "must list those that are on in this order: penalties, dry, top_k, typ_p, top_p, min_p, xtc, temperature",
    );
    let names = match field.value.as_str() {
        Some(letters) => letters.chars().take(MAX_STRINGS).map(String::from).collect(),
        None => strings(field)?,
    };
    let mut last_place = None;
    for (spellings, turn_off) in SAMPLERS {
        let mut without = sampling.clone();
        turn_off(&mut without);
        match names.iter().position(|name| spellings.contains(&&*name.replace('-', "_"))) {
            None => *sampling = without,
            Some(_) if without == *sampling => {}
            place if place < last_place => return Err(disorder),
            place => last_place = place,
        }
    }
    Ok(())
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
