//! Bounds `multipleOf`. llguidance visits every remainder before it gives a mask, and multiplies in 32 bits.

use serde_json::Value;

use crate::Refusable;
use crate::schema::merges;

/// The largest multiple, counted in units of its last decimal place.
const MAX_UNITS: u64 = u16::MAX as u64;
const MAX_PLACES: usize = 8;

/// Refuses a multiple that is too large. Where subschemas are merged, they count as their least common multiple.
pub(crate) fn check(schema: &Value) -> Refusable<()> {
    let mut multiples = Vec::new();
    let may_meet = collect(schema, &mut multiples);
    let group = if may_meet { multiples.len().max(1) } else { 1 };
    if multiples.chunks(group).all(fit) {
        return Ok(());
    }
    Err(format!(
        "multipleOf may be at most {MAX_UNITS} times its last decimal place, and have {MAX_PLACES} places; \
         where subschemas are merged, that holds for the least common multiple of them all"
    ))
}

/// Returns whether anything in `value` merges subschemas.
fn collect(value: &Value, multiples: &mut Vec<f64>) -> bool {
    match value {
        Value::Array(items) => items.iter().fold(false, |any, item| any | collect(item, multiples)),
        Value::Object(entries) => {
            multiples.extend(value["multipleOf"].as_f64().filter(|&multiple| multiple > 0.0));
            let has = |keys: &[&str]| keys.iter().any(|&key| entries.contains_key(key));
            let own =
                has(&["allOf", "patternProperties"]) || merges(entries) && has(&["$ref", "anyOf", "oneOf"]);
            entries.values().fold(own, |any, entry| any | collect(entry, multiples))
        }
        _ => false,
    }
}

fn fit(multiples: &[f64]) -> bool {
    let places = |multiple: &f64| multiple.to_string().split_once('.').map_or(0, |(_, digits)| digits.len());
    let places = multiples.iter().map(places).max().unwrap_or(0);
    let mut units = multiples.iter().map(|multiple| (multiple * 10_f64.powi(places as i32)).round() as u64);
    let common = |so_far: u64, next: u64| {
        (so_far / gcd(so_far, next)).checked_mul(next).filter(|&lcm| lcm <= MAX_UNITS)
    };
    places <= MAX_PLACES && units.try_fold(1, common).is_some()
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
