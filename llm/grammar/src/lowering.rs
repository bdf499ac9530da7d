//! Rewrites a JSON Schema into one that llguidance can enforce, and that is as near to it as can be.

use std::collections::HashMap;

use llguidance::api::TopLevelGrammar;
use serde_json::{Map, Value, json};

use crate::subschemas::{self, at, parts, referent};
use crate::{closing, schema};

/// The formats that llguidance has a grammar for.
const ENFORCED_FORMATS: &[&str] =
    &["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

/// The standard's formats that a grammar covers in part or not at all. Any other is an annotation.
const VALIDATED_FORMATS: &[&str] = &[
    "date",
    "date-time",
    "idn-email",
    "iri",
    "iri-reference",
    "json-pointer",
    "regex",
    "relative-json-pointer",
    "uri-reference",
    "uri-template",
];

/// Keywords that llguidance enforces in part or not at all.
const VALIDATED: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "maxContains",
    "maxProperties",
    "minContains",
    "minProperties",
    "not",
    "oneOf",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

/// Just inside the range of a 64-bit integer, in which llguidance works out bounds.
const WIDEST: f64 = 9.223e18;

/// The most strings' schemas that are tried out alone. Later ones are left as they are.
const MAX_TRIALS: usize = 256;

/// The most bytes that the schema of a record's values may grow to, when it is copied for each key.
const MAX_COPIED_BYTES: usize = 1 << 14;

pub(crate) struct Lowered {
    pub schema: Value,
    /// Whether it accepts JSON that the original does not, so that an answer must be validated.
    pub is_loose: bool,
}

/// Unless it `may_loosen` the schema, it leaves in what llguidance will refuse.
pub(crate) fn lower(original: &Value, may_loosen: bool) -> Lowered {
    let (mut schema, mut pointers) = (original.clone(), subschemas::all(original));
    let has_one_of = pointers.iter().any(|pointer| at(original, pointer).get("oneOf").is_some());
    // Narrower choices may exclude one another where the original ones do not, which only a validator would notice.
    if may_loosen || !has_one_of {
        pointers.iter().for_each(|pointer| require_tags(original, pointer, &mut schema));
        closing::close(&mut schema, &pointers);
    }
    let mut lowering = Lowering { original, may_loosen, is_loose: false, tried: HashMap::new() };
    // Inner schemas first, since an outer one may copy them.
    pointers.sort_by_key(|pointer| std::cmp::Reverse(pointer.len()));
    for pointer in pointers {
        if let Some(Value::Object(keywords)) = schema.pointer_mut(&pointer) {
            lowering.lower(keywords);
        }
    }
    Lowered { schema, is_loose: lowering.is_loose }
}

/// Makes each choice of a tagged union write its tag, without which it might fit the others too.
fn require_tags(original: &Value, pointer: &str, lowered: &mut Value) {
    let union = at(original, pointer);
    for choice in parts(original, pointer).into_iter().filter(|_| union["oneOf"].is_array()) {
        let choice = referent(original, at(original, &choice)).unwrap_or(choice);
        let properties = at(original, &choice)["properties"].as_object().into_iter().flatten();
        let tags = properties.filter(|(name, property)| {
            property.get("const").is_some() || union["discriminator"]["propertyName"] == **name
        });
        let tags = Vec::from_iter(tags.map(|(name, _)| Value::from(&**name)));
        if let Some(Value::Object(keywords)) = lowered.pointer_mut(&choice).filter(|_| !tags.is_empty())
            && let Value::Array(required) = keywords.entry("required").or_insert(json!([]))
        {
            required.retain(|name| !tags.contains(name));
            required.extend(tags);
        }
    }
}

struct Lowering<'s> {
    original: &'s Value,
    may_loosen: bool,
    is_loose: bool,
    /// Whether llguidance can enforce each string's schema that has been tried.
    tried: HashMap<String, bool>,
}

impl<'s> Lowering<'s> {
    fn lower(&mut self, keywords: &mut Map<String, Value>) {
        keywords.retain(|keyword, value| !is_inert(keyword, value));
        self.numbers(keywords);
        if !self.may_loosen {
            return;
        }
        self.is_loose |= VALIDATED.iter().any(|&keyword| keywords.contains_key(keyword));
        self.strings(keywords);
        self.sets(keywords);
        self.records(keywords);
        drop_uncountable_bounds(keywords);
    }

    /// An integer's bounds are narrowed to 64 bits. Another number's are dropped, as it may need an exponent.
    fn numbers(&mut self, keywords: &mut Map<String, Value>) {
        let kind = keywords.get("type").unwrap_or(&Value::Null);
        let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        let is_integer = kinds.contains(&json!("integer")) && !kinds.contains(&json!("number"));
        for (keyword, side) in
            [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)]
        {
            let Some(bound) = keywords.get(keyword).and_then(Value::as_f64) else { continue };
            if is_integer && bound * side > WIDEST {
                keywords[keyword] = (WIDEST * side).into();
            } else if !is_integer && bound.abs() >= 1e18 && self.may_loosen {
                keywords.shift_remove(keyword);
                self.is_loose = true;
            }
        }
    }

    /// Keeps as much of a pattern and a format as compiles.
    fn strings(&mut self, keywords: &mut Map<String, Value>) {
        let format = keywords.get("format").and_then(Value::as_str);
        self.is_loose |= format.is_some_and(|format| VALIDATED_FORMATS.contains(&format));
        let Some(pattern) = keywords.get("pattern").and_then(Value::as_str).map(String::from) else { return };
        if self.compiles(keywords) {
            return;
        }
        self.is_loose = true;
        keywords["pattern"] = without_assertions(&pattern).into();
        for keyword in ["format", "pattern"] {
            if !self.compiles(keywords) {
                keywords.shift_remove(keyword);
            }
        }
    }

    fn compiles(&mut self, keywords: &Map<String, Value>) -> bool {
        let mut string = json!({"type": "string"});
        for (keyword, value) in keywords {
            let is_lacking = keyword == "format" && !ENFORCED_FORMATS.iter().any(|format| value == format);
            if ["format", "maxLength", "minLength", "pattern"].contains(&&**keyword) && !is_lacking {
                string[keyword] = value.clone();
            }
        }
        let may_try = self.tried.len() < MAX_TRIALS;
        let try_out =
            |_: &_| !may_try || schema::try_out(TopLevelGrammar::from_json_schema(string.clone())).is_ok();
        *self.tried.entry(string.to_string()).or_insert_with_key(try_out)
    }

    /// A set of listed values ends once it could hold them all.
    fn sets(&self, keywords: &mut Map<String, Value>) {
        let is_set = keywords.contains_key("uniqueItems") && !keywords.contains_key("prefixItems");
        let values = keywords.get("items").and_then(|items| self.resolved(items)["enum"].as_array());
        if let Some(len) = values.filter(|_| is_set).map(Vec::len) {
            keywords.entry("maxItems").or_insert(len.into());
        }
    }

    /// Turns `propertyNames` into properties or a pattern of them, which llguidance does enforce.
    fn records(&mut self, keywords: &mut Map<String, Value>) {
        let Some(names) = keywords.get("propertyNames").map(|names| self.resolved(names).clone()) else {
            return;
        };
        if keywords.contains_key("properties") || keywords.contains_key("patternProperties") {
            return;
        }
        let values = keywords.get("additionalProperties").cloned().unwrap_or(true.into());
        let listed =
            names["enum"].as_array().map(Vec::as_slice).or(names.get("const").map(std::slice::from_ref));
        let pattern = names["pattern"].as_str().map(without_assertions);
        if let Some(listed) =
            listed.filter(|listed| listed.len() * values.to_string().len() <= MAX_COPIED_BYTES)
        {
            let properties = listed.iter().filter_map(Value::as_str).map(|name| (name, values.clone()));
            keywords.insert("properties".into(), Value::from_iter(properties));
        } else if let Some(pattern) = pattern
            && self.compiles(&Map::from_iter([("pattern".into(), pattern.as_str().into())]))
        {
            keywords.insert("patternProperties".into(), json!({ pattern: values }));
        } else {
            return;
        }
        keywords.shift_remove("additionalProperties");
        keywords.insert("additionalProperties".into(), false.into());
    }

    fn resolved<'v>(&self, schema: &'v Value) -> &'v Value
    where
        's: 'v,
    {
        referent(self.original, schema).map_or(schema, |pointer| at(self.original, &pointer))
    }
}

/// llguidance counts optional properties only up to one, and would otherwise demand keys that are not listed.
fn drop_uncountable_bounds(keywords: &mut Map<String, Value>) {
    let get = |keyword| keywords.get(keyword).unwrap_or(&Value::Null);
    let required = get("required").as_array().map_or(&[][..], Vec::as_slice);
    let mut listed = get("properties").as_object().into_iter().flat_map(Map::keys);
    let has_optional = listed.any(|name| !required.iter().any(|required| required == name));
    let beyond_required =
        |keyword| get(keyword).as_u64().map(|bound| bound.saturating_sub(required.len() as u64));
    let is_countable = get("additionalProperties") == false
        && get("patternProperties").is_null()
        && beyond_required("minProperties").is_none_or(|least| least <= 1)
        && beyond_required("maxProperties").is_none_or(|most| most == 1);
    if has_optional && !is_countable {
        keywords.retain(|keyword, _| keyword != "minProperties" && keyword != "maxProperties");
    }
}

/// Whether a keyword rules out no value, though llguidance would refuse it or merge it with the others.
fn is_inert(keyword: &str, value: &Value) -> bool {
    match keyword {
        "contentSchema" | "deprecated" | "discriminator" => true,
        "format" => !ENFORCED_FORMATS.iter().chain(VALIDATED_FORMATS).any(|format| value == format),
        "propertyNames" => *value == true || *value == json!({}) || *value == json!({"type": "string"}),
        "uniqueItems" => *value == false,
        _ => false,
    }
}

/// A pattern without its look-around and word boundaries, which matches all that it did and more.
fn without_assertions(pattern: &str) -> String {
    let (mut kept, mut characters) = (String::new(), pattern.char_indices());
    // How deep the groups are within an assertion.
    let (mut depth, mut is_in_class) = (0, false);
    while let Some((at, character)) = characters.next() {
        let escaped = characters.by_ref().take(usize::from(character == '\\')).map(|(_, next)| next).next();
        let is_kept = match (character, escaped) {
            ('\\', Some('b' | 'B')) if !is_in_class => false,
            ('[' | ']', _) => {
                is_in_class = character == '[';
                depth == 0
            }
            ('(', _) if !is_in_class => {
                let asserts =
                    ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| pattern[at..].starts_with(start));
                depth += usize::from(asserts || depth > 0);
                depth == 0
            }
            (')', _) if !is_in_class && depth > 0 => {
                depth -= 1;
                false
            }
            _ => depth == 0,
        };
        if is_kept {
            kept.extend([character].into_iter().chain(escaped));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn assertions_go_and_the_rest_of_a_pattern_stays() {
        let pattern = r"^(?!\.)(?=.*([)\]]|\)))(a|[(?=\b])\b\(?=(?<!x)$";
        assert_eq!(super::without_assertions(pattern), r"^(a|[(?=\b])\(?=$");
    }
}
