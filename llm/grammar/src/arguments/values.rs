//! Writes the rules for what a schema accepts, and notes the keywords that they do not enforce.

use std::collections::{BTreeSet, HashMap};

use kvern_text::ArgumentStyle;
use serde_json::Value;

use crate::lark::Lark;
use crate::schema;

/// Keywords that rule out values of one type, and are enforced where that type is written out.
const TYPED: &[&str] = &[
    "additionalProperties",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "items",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
    "pattern",
    "properties",
    "required",
    "type",
];

/// Keywords that are enforced only if they stand alone.
const ALONE: &[&str] = &["$ref", "allOf", "anyOf", "const", "enum", "oneOf"];

/// Keywords that are never enforced here.
const LACKING: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "additionalItems",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "maxProperties",
    "minProperties",
    "not",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];

pub(super) struct Values<'a, 'v> {
    pub root: &'a Value,
    pub lark: &'a mut Lark<'v>,
    pub tried: &'a mut HashMap<String, bool>,
    pub lacking: BTreeSet<&'static str>,
    /// Whether values within lists and objects may also be written as Python prints them.
    pub takes_python: bool,
    /// The rule for each target of a `$ref`, or for any value, and whether it lies between tags.
    targets: HashMap<(Option<&'a str>, bool), String>,
}

impl<'a, 'v> Values<'a, 'v> {
    /// The expression for the arguments that `root` describes, and the keywords that it does not enforce.
    pub fn write(
        root: &'a Value,
        style: ArgumentStyle,
        lark: &'a mut Lark<'v>,
        tried: &'a mut HashMap<String, bool>,
    ) -> (String, BTreeSet<&'static str>) {
        let takes_python = matches!(style, ArgumentStyle::Tagged(_) | ArgumentStyle::Keywords);
        let mut values =
            Self { root, lark, tried, lacking: BTreeSet::new(), takes_python, targets: HashMap::new() };
        let target = root["$ref"].as_str().and_then(|reference| schema::target(root, reference));
        if target.is_some() {
            values.lack_all_but(root, &["$ref", "type"]);
        }
        let schema = target.unwrap_or(root);
        values.lack_all_but(schema, TYPED);
        let takes_none = schema.is_null() || schema["properties"].is_object();
        (values.object(schema, takes_none, style), values.lacking)
    }

    /// In the tagged style, a value includes the tags on both sides of it.
    pub fn value(&mut self, schema: &'a Value, style: ArgumentStyle) -> String {
        if let Some(reference) = schema["$ref"].as_str()
            && let Some(target) = schema::target(self.root, reference)
        {
            self.lack_all_but(schema, &["$ref"]);
            return self.shared(Some(reference), target, style);
        }
        let constant = schema.get("const").map(|value| ("const", std::slice::from_ref(value)));
        if let Some((keyword, values)) =
            constant.or(schema["enum"].as_array().map(|values| ("enum", &values[..])))
        {
            let values: Vec<&Value> =
                values.iter().filter(|value| has_type(value, &schema["type"])).collect();
            if !values.is_empty() && values.iter().all(|value| !value.is_array() && !value.is_object()) {
                self.lack_all_but(schema, &[keyword, "type"]);
                return self.constants(&values, style);
            }
        }
        for (keyword, most) in [("anyOf", usize::MAX), ("oneOf", usize::MAX), ("allOf", 1)] {
            if let Some(choices) =
                schema[keyword].as_array().filter(|choices| (1..=most).contains(&choices.len()))
                && schema["type"].is_null()
                && schema["properties"].is_null()
            {
                // A value may fit two choices of a oneOf.
                self.lack_all_but(schema, &[if keyword == "oneOf" { "anyOf" } else { keyword }]);
                let choices: Vec<String> = choices.iter().map(|choice| self.value(choice, style)).collect();
                return self.lark.choice(choices);
            }
        }
        self.lack_all_but(schema, TYPED);
        if schema == false {
            self.lacking.insert("false");
        }
        if TYPED.iter().all(|keyword| schema[keyword].is_null()) {
            return self.shared(None, &Value::Null, style);
        }
        self.typed(schema, style)
    }

    /// A rule that may refer to itself.
    fn shared(&mut self, reference: Option<&'a str>, schema: &'a Value, style: ArgumentStyle) -> String {
        let key = (reference, matches!(style, ArgumentStyle::Tagged(_)));
        if let Some(name) = self.targets.get(&key) {
            return name.clone();
        }
        let name = self.lark.declare();
        self.targets.insert(key, name.clone());
        let body = if reference.is_some() { self.value(schema, style) } else { self.typed(schema, style) };
        self.lark.define(&name, &body);
        name
    }

    fn typed(&mut self, schema: &'a Value, style: ArgumentStyle) -> String {
        let types: Vec<&str> = match &schema["type"] {
            Value::Null if schema["properties"].is_object() => vec!["object"],
            Value::Null => TYPES.into(),
            named => TYPES.into_iter().chain(["integer"]).filter(|kind| names(named, kind)).collect(),
        };
        if types.is_empty() {
            self.lacking.insert("type");
            return self.shared(None, &Value::Null, style);
        }
        let inner = if let ArgumentStyle::Tagged(_) = style { ArgumentStyle::Json } else { style };
        let mut choices = Vec::new();
        for kind in types {
            let value = match kind {
                "string" if style != ArgumentStyle::Json => {
                    choices.push(self.bare_string(schema, style));
                    continue;
                }
                "boolean" | "null" if style != ArgumentStyle::Json || self.takes_python => {
                    let values: &[&Value] =
                        if kind == "null" { &[&Value::Null] } else { &[&true.into(), &false.into()] };
                    choices.push(self.constants(values, style));
                    continue;
                }
                "string" if self.takes_python => {
                    choices.extend(self.python_string(schema));
                    self.scalar(kind, schema)
                }
                "array" => self.array(schema, inner),
                "object" => self.object(schema, false, inner),
                _ => self.scalar(kind, schema),
            };
            choices.push(self.between_tags(&value, style));
        }
        self.lark.choice(choices)
    }

    /// Adds the tags around a value that is no string, if the style has any.
    pub fn between_tags(&mut self, value: &str, style: ArgumentStyle) -> String {
        let ArgumentStyle::Tagged(tags) = style else { return value.into() };
        format!("{} {value} {}", self.lark.spelled(tags.before_json), self.lark.spelled(tags.after_value))
    }

    /// Notes the keywords of `schema` that rule out values, apart from those that are `enforced`.
    fn lack_all_but(&mut self, schema: &Value, enforced: &[&str]) {
        for (key, value) in schema.as_object().into_iter().flatten() {
            let is_off = key == "uniqueItems" && value == false;
            let known = TYPED.iter().chain(ALONE).chain(LACKING).find(|known| *known == key);
            self.lacking.extend(known.filter(|known| !is_off && !enforced.contains(known)));
        }
    }
}

/// Whether the value of a `type` keyword names `kind`.
pub(super) fn names(types: &Value, kind: &str) -> bool {
    types == kind || types.as_array().is_some_and(|types| types.iter().any(|named| named == kind))
}

fn has_type(value: &Value, types: &Value) -> bool {
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => {
            &["number", "integer"]
        }
        Value::Number(_) => &["number"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    types.is_null() || kinds.iter().any(|kind| names(types, kind))
}
