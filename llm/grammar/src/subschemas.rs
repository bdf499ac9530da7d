//! Finds the schemas within a JSON Schema. Each is known by its JSON Pointer.

use std::collections::HashSet;

use serde_json::Value;

/// Keywords that hold a schema, or a list of them.
const DIRECT: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords that hold schemas by name. Those under `$defs` count only if they are referred to.
const NAMED: &[&str] = &["dependencies", "dependentSchemas", "patternProperties", "properties"];

/// The pointer of every schema that is in use and is an object. Each comes before those that it leads to.
pub(crate) fn all(root: &Value) -> Vec<String> {
    reachable(root, String::new(), &mut HashSet::new())
}

/// The schema at `start` and those that it leads to, but for any that are `seen`.
pub(crate) fn reachable(root: &Value, start: String, seen: &mut HashSet<String>) -> Vec<String> {
    let (mut found, mut pending) = (Vec::new(), vec![start]);
    while let Some(pointer) = pending.pop() {
        let Some(schema) = root.pointer(&pointer).filter(|schema| schema.is_object()) else { continue };
        if seen.insert(pointer.clone()) {
            pending.extend(referent(root, schema));
            pending.extend(children(schema).into_iter().rev().map(|child| format!("{pointer}{child}")));
            found.push(pointer);
        }
    }
    found
}

/// The pointers of the schemas directly within `schema`, relative to it.
pub(crate) fn children(schema: &Value) -> Vec<String> {
    let mut children = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match value {
            Value::Object(entries) if NAMED.contains(&&**keyword) => {
                children.extend(entries.keys().map(|name| format!("/{keyword}/{}", escaped(name))));
            }
            _ if !DIRECT.contains(&&**keyword) => {}
            Value::Array(items) => {
                children.extend((0..items.len()).map(|index| format!("/{keyword}/{index}")))
            }
            _ => children.push(format!("/{keyword}")),
        }
    }
    children
}

/// The pointer in a schema's `$ref`, if that leads somewhere in `root`.
pub(crate) fn referent(root: &Value, schema: &Value) -> Option<String> {
    let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
    // A `%` would be decoded, and so lead elsewhere.
    (!pointer.contains('%') && root.pointer(pointer).is_some()).then(|| pointer.into())
}

/// The schemas that describe the same value as the one at `pointer`, by its `$ref`, `allOf`, `anyOf` and `oneOf`.
pub(crate) fn parts(root: &Value, pointer: &str) -> Vec<String> {
    let schema = at(root, pointer);
    let listed = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| {
        (0..schema[keyword].as_array().map_or(0, Vec::len))
            .map(move |index| format!("{pointer}/{keyword}/{index}"))
    });
    listed.chain(referent(root, schema)).collect()
}

/// The value at a pointer, or null.
pub(crate) fn at<'s>(root: &'s Value, pointer: &str) -> &'s Value {
    root.pointer(pointer).unwrap_or(&Value::Null)
}

/// A reason for a refusal, with the place in the schema that it concerns.
pub(crate) fn located(pointer: &str, reason: impl std::fmt::Display) -> String {
    format!("at #{pointer:.200} in the schema, {reason}")
}

fn escaped(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}
