//! The types that a tool's schema allows one argument.

use serde_json::Value as Json;

/// The most subschemas that are read for one argument. References may form a cycle.
const MAX_SCHEMAS: usize = 256;

/// JSON Schema's names of types. With none, any value will do.
#[derive(Clone, Debug)]
pub struct Types(Vec<String>);

impl Types {
    pub fn of_property(root: &Json, key: &str) -> Self {
        let properties = alternatives(root, vec![root])
            .into_iter()
            .filter_map(|object| object["properties"].get(key).or(object.get("additionalProperties")));
        let mut names = Vec::new();
        for schema in alternatives(root, properties.collect()) {
            let types = list(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Json::as_str);
            names.extend(types.map(|name| if name == "integer" { "number" } else { name }.to_owned()));
            names.extend((schema["nullable"] == true).then(|| "null".into()));
            let values = list(&schema["enum"]).iter().chain(schema.get("const"));
            names.extend(values.map(|value| type_of(&value.to_string()).into()));
        }
        Self(names)
    }

    /// Any value but a bare string.
    pub fn json() -> Self {
        Self(["number", "boolean", "null", "array", "object"].map(String::from).into())
    }

    pub fn allow(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|allowed| allowed == name)
    }

    pub fn is_text_only(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|name| name == "string")
    }

    /// Whether a value that starts like this is better read as JSON than as a string.
    pub fn suit(&self, json: &str) -> bool {
        !self.allow("string") || (type_of(json) != "string" && self.allow(type_of(json)))
    }
}

/// These schemas, and those that they refer to or combine.
fn alternatives<'a>(root: &'a Json, mut pending: Vec<&'a Json>) -> Vec<&'a Json> {
    let mut found = Vec::new();
    while let Some(schema) = pending.pop().filter(|_| found.len() < MAX_SCHEMAS) {
        found.push(schema);
        pending.extend(schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)));
        pending.extend(["anyOf", "oneOf", "allOf"].iter().flat_map(|keyword| list(&schema[keyword])));
    }
    found
}

fn list(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn type_of(json: &str) -> &'static str {
    match json.bytes().next() {
        Some(b'"') => "string",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}
