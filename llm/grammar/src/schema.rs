//! Hands a JSON Schema to llguidance, within limits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use llguidance::api::{GrammarInit, TopLevelGrammar};
use llguidance::panic_utils::catch_unwind;
use serde_json::{Map, Value, json};

use crate::lark::Lark;
use crate::lowering::{Lowered, lower};
use crate::stack::on_deep_stack;
use crate::subschemas::{self, at, children, located, referent};
use crate::validator::Validator;
use crate::vocabulary::{limits, reason};
use crate::{MAX_BYTES, Refusable, multiples};

/// The white space between two parts of JSON. It is bounded, or a small model would loop on it.
pub(crate) const SPACE: &str = r"[ \t]|(\r?\n){1,2}[ \t]{0,40}";

/// The deepest nesting of JSON in a schema. A level of `properties` takes two.
const MAX_DEPTH: usize = 120;

/// The most entries in one object of a schema, such as its `properties`. llguidance is quadratic in them.
const MAX_ENTRIES: usize = 2000;

/// The most values in a schema, once each `$ref` that must be merged with other keywords is written out.
const MAX_VALUES: usize = 20_000;

/// How long the place of a fault in a schema is sought.
const MAX_LOCATING: Duration = Duration::from_millis(300);

/// Keywords that rule out no value.
pub(crate) const NOTES: &[&str] = &[
    "$anchor",
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "contentEncoding",
    "contentMediaType",
    "default",
    "definitions",
    "deprecated",
    "description",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];

/// The expression that matches JSON which `schema` accepts. It fails to compile unless all of that can be enforced.
pub(crate) fn write(schema: &Value) -> Refusable<String> {
    Ok(expression(lower(&admit(schema)?, false)))
}

/// The expression that matches what can be enforced of `schema`. The finished answer is validated for the rest.
pub(crate) fn write_validated(schema: &Value, lark: &mut Lark) -> Refusable<String> {
    Ok(match write_loosely(schema, lark)? {
        (body, Some(validator)) => lark.validated(&body, validator),
        (body, None) => body,
    })
}

/// The expression that matches what can be enforced of `schema`, and a validator if that is not all of it.
pub(crate) fn write_loosely(schema: &Value, lark: &mut Lark) -> Refusable<(String, Option<Validator>)> {
    let schema = admit(schema)?;
    let lowered = lower(&schema, true);
    let validator = lowered.is_loose.then(|| Validator::new(&schema)).transpose()?;
    lark.schemas.push(lowered.schema.clone());
    Ok((expression(lowered), validator))
}

/// A validator for a schema that is within the limits.
pub(crate) fn validator(schema: &Value) -> Refusable<Validator> {
    on_deep_stack(|| check(schema).and_then(|_| Validator::new(schema)))?
}

/// A schema that is within the limits, as an object.
fn admit(schema: &Value) -> Refusable<Value> {
    check(schema)?;
    multiples::check(schema).map_err(|reason| {
        let is_cause = |pointer: &String| multiples::check(at(schema, pointer)).is_err();
        let cause = subschemas::all(schema).into_iter().filter(is_cause).max_by_key(String::len);
        located(&cause.unwrap_or_default(), reason)
    })?;
    let mut keywords = match schema {
        Value::Object(keywords) => keywords.clone(),
        Value::Bool(true) => Default::default(),
        Value::Bool(false) => return Err("the schema is false, so it accepts nothing".into()),
        _ => return Err("a schema must be a JSON object".into()),
    };
    // Under an old draft, llguidance would pass over newer keywords in silence.
    keywords.shift_remove("$schema");
    Ok(keywords.into())
}

fn expression(Lowered { mut schema, is_loose }: Lowered) -> String {
    schema["x-guidance"] =
        json!({"whitespace_pattern": SPACE, "json_allow_general_unicode_escapes": true, "lenient": is_loose});
    format!("%json {schema}")
}

/// Adds to llguidance's `reason` the place in one of `schemas` that gives the same reason alone.
pub(crate) fn locate(schemas: &[Value], reason: String) -> String {
    let is_cause = |root: &Value, pointer: &str| {
        let schema = at(root, pointer);
        if let Some(reference) = schema["$ref"].as_str() {
            return referent(root, schema).is_none() && reason.contains(reference.trim_start_matches('#'));
        }
        let mut alone = schema.clone();
        for child in children(schema) {
            if let Some(child) = alone.pointer_mut(&child).filter(|child| child.is_object()) {
                *child = true.into();
            }
        }
        alone["x-guidance"] = json!({"lenient": true});
        try_out(TopLevelGrammar::from_json_schema(alone)).is_err_and(|own| reason.contains(&own))
    };
    let started = Instant::now();
    let places =
        schemas.iter().flat_map(|root| subschemas::all(root).into_iter().map(move |pointer| (root, pointer)));
    let mut places = places.take_while(|_| started.elapsed() < MAX_LOCATING);
    match places.find(|(root, pointer)| is_cause(root, pointer)) {
        Some((_, pointer)) => located(&pointer, reason),
        None => reason,
    }
}

/// Compiles a part of a grammar alone, to learn whether llguidance can enforce it.
pub(crate) fn try_out(grammar: TopLevelGrammar) -> Refusable<()> {
    catch_unwind(|| GrammarInit::Serialized(grammar).to_internal(None, limits()).map(drop)).map_err(reason)
}

/// Refuses a schema that is too deep or too large. Returns the number of its values.
pub(crate) fn check(schema: &Value) -> Refusable<usize> {
    check_shape(schema, 0)?;
    if schema.to_string().len() > MAX_BYTES {
        return Err(format!("the schema is longer than {MAX_BYTES} bytes"));
    }
    let values = expanded_size(schema, schema, false, &mut HashMap::new());
    if values > MAX_VALUES {
        return Err(format!("the schema has more than {MAX_VALUES} values, with its $refs written out"));
    }
    let mut counts = HashMap::new();
    if subschemas::all(schema).iter().any(|it| merged_keys(at(schema, it), schema, &mut counts) > MAX_ENTRIES)
    {
        return Err(format!("an object in the schema lists or requires more than {MAX_ENTRIES} entries"));
    }
    Ok(values)
}

/// What a `$ref` points to.
pub(crate) fn target<'s>(root: &'s Value, reference: &str) -> Option<&'s Value> {
    root.pointer(reference.strip_prefix('#')?)
}

fn check_shape(value: &Value, depth: usize) -> Refusable<()> {
    match value {
        _ if depth > MAX_DEPTH => Err(format!("the schema nests more than {MAX_DEPTH} deep")),
        Value::Object(entries) if entries.len() > MAX_ENTRIES => {
            Err(format!("an object in the schema has more than {MAX_ENTRIES} entries"))
        }
        Value::Object(entries) => entries.values().try_for_each(|entry| check_shape(entry, depth + 1)),
        Value::Array(items) => items.iter().try_for_each(|item| check_shape(item, depth + 1)),
        _ => Ok(()),
    }
}

/// The most keys that a schema names once its `allOf` and its `$ref` are merged. `counts` has those of each `$ref`.
fn merged_keys<'s>(schema: &'s Value, root: &'s Value, counts: &mut HashMap<&'s str, usize>) -> usize {
    let listed = schema["properties"].as_object().map_or(0, Map::len);
    let mut keys = listed.max(schema["required"].as_array().map_or(0, Vec::len));
    for part in schema["allOf"].as_array().into_iter().flatten() {
        keys = keys.saturating_add(merged_keys(part, root, counts));
    }
    let Some(reference) = schema["$ref"].as_str() else { return keys };
    if !counts.contains_key(reference) {
        // References may form a cycle.
        counts.insert(reference, 0);
        let count = target(root, reference).map_or(0, |target| merged_keys(target, root, counts));
        counts.insert(reference, count);
    }
    keys.saturating_add(counts[reference])
}

/// Whether a schema has several keywords, so that llguidance merges any subschema with the others.
pub(crate) fn merges(keywords: &Map<String, Value>) -> bool {
    keywords.keys().filter(|key| !NOTES.contains(&key.as_str())).count() > 1
}

/// llguidance copies the target of a `$ref` that it must merge with something, so a short schema can be huge.
fn expanded_size<'s>(
    value: &'s Value,
    root: &'s Value,
    merged: bool,
    sizes: &mut HashMap<&'s str, usize>,
) -> usize {
    let entries = match value {
        Value::Object(entries) => entries,
        Value::Array(items) => {
            return items
                .iter()
                .map(|item| expanded_size(item, root, merged, sizes))
                .fold(1, usize::saturating_add);
        }
        _ => return 1,
    };
    let merged = merged || merges(entries);
    let size = |(key, value): (&String, &'s Value)| match (key.as_str(), value) {
        ("$ref", Value::String(reference)) if merged => {
            if !sizes.contains_key(reference.as_str()) {
                sizes.insert(reference, 1);
                let size =
                    target(root, reference).map_or(1, |target| expanded_size(target, root, false, sizes));
                sizes.insert(reference, size);
            }
            sizes[reference.as_str()]
        }
        ("allOf", Value::Array(all)) => expanded_size(value, root, merged || all.len() > 1, sizes),
        ("anyOf" | "oneOf", _) => expanded_size(value, root, merged, sizes),
        _ => expanded_size(value, root, false, sizes),
    };
    entries.iter().map(size).fold(1, usize::saturating_add)
}
