//! Keeps the objects of a schema to the keys that it declares, or a small model invents more without end.
//!
//! This only narrows a schema, so what fits the result fits the original.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::subschemas::{at, children, parts, reachable, referent};

/// A schema with one of these may need or ask for keys that it does not list.
const OPENING: &[&str] = &["const", "dependencies", "dependentRequired", "dependentSchemas", "enum", "if"];

/// The most schemas that are visited to find which are merged. One that needs more stays open.
const MAX_VISITS: usize = 100_000;

/// Adds `additionalProperties: false` where it is absent, to the schemas at `pointers`.
pub(crate) fn close(root: &mut Value, pointers: &[String]) {
    let Some(closings) = plan(root, pointers) else { return };
    for (pointer, names) in closings {
        let Some(schema) = root.pointer_mut(&pointer) else { continue };
        let keywords = schema.as_object_mut().expect("the pointers are of objects");
        if let Value::Object(properties) = keywords.entry("properties").or_insert(json!({})) {
            names.into_iter().for_each(|name| _ = properties.entry(name).or_insert(true.into()));
        }
        keywords.insert("additionalProperties".into(), false.into());
    }
}

/// The schemas to close, each with the keys that it is to allow.
///
/// Where schemas are merged, as by `allOf`, each would rule out the others' keys. So only the outermost is closed.
fn plan(root: &Value, pointers: &[String]) -> Option<Vec<(String, Vec<String>)>> {
    let (mut merged, mut shared) = (HashSet::new(), HashSet::new());
    let (mut closings, mut visits) = (Vec::new(), 0);
    for pointer in pointers {
        let schema = at(root, pointer);
        if schema.get("$ref").is_some() && referent(root, schema).is_none() {
            return None;
        }
        let group = if is_merge(schema) { group(root, pointer) } else { vec![pointer.clone()] };
        visits += group.len();
        if visits > MAX_VISITS {
            return None;
        }
        merged.extend(group[1..].iter().cloned());
        for child in overlapping_children(root, &group) {
            reachable(root, child, &mut shared);
        }
        let members = Vec::from_iter(group.iter().map(|member| at(root, member)));
        closings.extend(declared_keys(&members).map(|names| (pointer.clone(), names)));
    }
    closings.retain(|(pointer, _)| !merged.contains(pointer) && !shared.contains(pointer));
    Some(closings)
}

/// Whether several schemas have a say in one value's keys or items.
fn is_merge(schema: &Value) -> bool {
    let has = |keyword: &&&str| schema.get(keyword).is_some();
    let own =
        ["properties", "patternProperties", "additionalProperties", "required", "minProperties", "items"];
    let has_own = own.iter().chain(OPENING).any(|keyword| has(&keyword));
    let all_of = schema["allOf"].as_array().map_or(0, Vec::len);
    usize::from(has_own) + all_of + ["$ref", "anyOf", "oneOf"].iter().filter(has).count() > 1
}

/// A schema, and then all that describe the same value.
fn group(root: &Value, pointer: &str) -> Vec<String> {
    let (mut group, mut seen) = (vec![pointer.to_owned()], HashSet::from([pointer.to_owned()]));
    let mut next = 0;
    while let Some(member) = group.get(next) {
        let parts = parts(root, member);
        group.extend(parts.into_iter().filter(|part| seen.insert(part.clone())));
        next += 1;
    }
    group
}

/// The schemas of the properties and items that more than one member of a group describes.
fn overlapping_children(root: &Value, group: &[String]) -> Vec<String> {
    let mut owners: HashMap<String, Vec<&str>> = HashMap::new();
    for member in group.iter().filter(|_| group.len() > 1) {
        let is_inner =
            |child: &String| !["/allOf/", "/anyOf/", "/oneOf/"].iter().any(|part| child.starts_with(part));
        for child in children(at(root, member)).into_iter().filter(is_inner) {
            owners.entry(child).or_default().push(member);
        }
    }
    let overlapping = owners.iter().filter(|(_, members)| members.len() > 1);
    overlapping
        .flat_map(|(child, members)| members.iter().map(move |member| format!("{member}{child}")))
        .collect()
}

/// The keys that some merged schemas name, unless they name none or ask for more.
fn declared_keys(members: &[&Value]) -> Option<Vec<String>> {
    let keys = |schema: &Value, keyword| {
        Vec::from_iter(schema[keyword].as_object().into_iter().flat_map(|it| it.keys().cloned()))
    };
    let mut names = Vec::from_iter(members.iter().flat_map(|schema| keys(schema, "properties")));
    let has_patterns = members.iter().any(|schema| !keys(schema, "patternProperties").is_empty());
    let is_open = |schema: &&Value| {
        schema.get("additionalProperties").is_some()
            || schema.get("unevaluatedProperties").is_some_and(|others| others != false)
            || schema["minProperties"]
                .as_u64()
                .is_some_and(|least| least > names.len() as u64 && !has_patterns)
            || OPENING.iter().any(|keyword| schema.get(keyword).is_some())
    };
    if members.iter().any(is_open) || has_patterns && members.len() > 1 || names.is_empty() && !has_patterns {
        return None;
    }
    let required = members.iter().flat_map(|schema| schema["required"].as_array().into_iter().flatten());
    names.extend(required.filter_map(Value::as_str).map(String::from));
    Some(names)
}
