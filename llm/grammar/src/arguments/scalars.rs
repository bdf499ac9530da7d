//! The rules for JSON strings, numbers and constants among a tool's arguments.

use kvern_text::ArgumentStyle;
use llguidance::api::TopLevelGrammar;
use serde_json::{Value, json};

use super::values::Values;
use crate::lark::quoted;
use crate::{multiples, schema};

/// A bound on a length is lowered to this, which no answer reaches.
const MAX_LENGTH: u64 = 1_000_000;

impl Values<'_, '_> {
    /// A scalar as JSON, held to as many of its keywords as llguidance can enforce together.
    pub fn scalar(&mut self, kind: &str, schema: &Value) -> String {
        let keywords: &[&'static str] = match kind {
            "string" => &["minLength", "maxLength", "format", "pattern"],
            "number" | "integer" => {
                &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]
            }
            _ => &[],
        };
        let mut kept = json!({"type": kind});
        for &keyword in keywords.iter().filter(|&keyword| !schema[keyword].is_null()) {
            let mut more = kept.clone();
            more[keyword] = schema[keyword].clone();
            if multiples::check(&more).is_ok()
                && self.compiles(more.to_string(), || TopLevelGrammar::from_json_schema(more.clone()))
            {
                kept = more;
            } else {
                self.lacking.insert(keyword);
            }
        }
        kept["x-guidance"] =
            json!({"whitespace_flexible": false, "json_allow_general_unicode_escapes": true});
        self.lark.choice([format!("%json {kept}")])
    }

    /// Any of some scalars.
    pub fn constants(&mut self, values: &[&Value], style: ArgumentStyle) -> String {
        let (mut bare, mut json) = (Vec::new(), Vec::new());
        for value in values {
            match value.as_str().filter(|_| style != ArgumentStyle::Json) {
                Some(text) => bare.push(quoted(text)),
                None => json.push(quoted(&value.to_string())),
            }
            let takes_python = match value {
                Value::String(_) => style == ArgumentStyle::Json && self.takes_python,
                _ => style != ArgumentStyle::Json || self.takes_python,
            };
            json.extend(as_in_python(value).filter(|_| takes_python).map(|python| quoted(&python)));
        }
        let mut choices = Vec::new();
        if !bare.is_empty() {
            choices.push(self.enclosed(vec![format!("({})", bare.join(" | "))], style));
        }
        if !json.is_empty() {
            let json = self.lark.terminal(&json.join(" | "));
            choices.push(self.between_tags(&json, style));
        }
        self.lark.choice(choices)
    }

    /// The least and the most that two keywords allow.
    pub fn bounds(&mut self, schema: &Value, min: &'static str, max: &'static str) -> (u32, Option<u32>) {
        let most = schema[max].as_u64().map(|most| most.min(MAX_LENGTH));
        let least = schema[min].as_u64().filter(|&least| least <= most.unwrap_or(MAX_LENGTH));
        for (keyword, bound) in [(min, least), (max, most)] {
            self.lacking.extend(schema.get(keyword).filter(|_| bound.is_none()).map(|_| keyword));
        }
        (least.unwrap_or(0) as u32, most.map(|most| most as u32))
    }

    pub fn compiles(&mut self, key: String, grammar: impl FnOnce() -> TopLevelGrammar) -> bool {
        *self.tried.entry(key).or_insert_with(|| schema::try_out(grammar()).is_ok())
    }
}

/// Outside JSON, templates print a constant as Python does, and so their models do too.
pub(super) fn as_in_python(value: &Value) -> Option<String> {
    match value {
        Value::Bool(true) => Some("True".into()),
        Value::Bool(false) => Some("False".into()),
        Value::Null => Some("None".into()),
        Value::String(text) => {
            let json = value.to_string();
            let escaped = json[1..json.len() - 1].replace("\\\"", "\"").replace('\'', "\\'");
            // Python prefers the quotes that need no escape.
            (!text.contains('\'') || text.contains('"')).then(|| format!("'{escaped}'"))
        }
        _ => None,
    }
}
