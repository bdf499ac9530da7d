//! The rules for strings, numbers and constants among a tool's arguments.

use kvern_text::ArgumentStyle;
use llguidance::api::TopLevelGrammar;
use llguidance::regex_to_lark;
use serde_json::{Value, json};

use super::values::Values;
use crate::constraint::lark::{quoted, repeated};
use crate::constraint::markers::{split_marker, without};
use crate::constraint::{multiples, schema};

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

    /// A string that is written as it is, with the markers that end it.
    pub fn bare_string(&mut self, schema: &Value, style: ArgumentStyle) -> String {
        let mut limits = Vec::new();
        match self.bounds(schema, "minLength", "maxLength") {
            (0, None) => {}
            (least, most) => limits.push(repeated("/(?s:.)/", least, most)),
        }
        // A terminal matches the whole text, whereas a pattern without both anchors may match a part.
        let pattern =
            schema["pattern"].as_str().filter(|pattern| pattern.starts_with('^') && pattern.ends_with('$'));
        let pattern = pattern.map(|pattern| format!("/{}/", regex_to_lark(pattern, "dw")));
        match pattern.filter(|pattern| {
            self.compiles(pattern.clone(), || TopLevelGrammar::from_lark(format!("start: {pattern}")))
        }) {
            Some(pattern) => limits.push(pattern),
            None => self.lacking.extend(schema.get("pattern").map(|_| "pattern")),
        }
        self.lacking.extend(schema.get("format").map(|_| "format"));
        self.enclosed(limits, style)
    }

    /// Any of some scalars.
    pub fn constants(&mut self, values: &[&Value], style: ArgumentStyle) -> String {
        let (mut bare, mut json) = (Vec::new(), Vec::new());
        for value in values {
            match value.as_str().filter(|_| style != ArgumentStyle::Json) {
                Some(text) => bare.push(quoted(text)),
                None => json.push(quoted(&value.to_string())),
            }
        }
        let mut choices = Vec::new();
        if !bare.is_empty() {
            choices.push(self.enclosed(vec![format!("({})", bare.join(" | "))], style));
        }
        if !json.is_empty() {
            let json = self.lark.terminal(&json.join(" | "));
            choices.push(self.ended(&json, style));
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

    /// Text that fits all of `limits`, between the markers of a bare string.
    fn enclosed(&mut self, limits: Vec<String>, style: ArgumentStyle) -> String {
        let (open, close) = match style {
            ArgumentStyle::Tagged(tags) => ("", tags.after_value),
            ArgumentStyle::Quoted(quote) => (quote, quote),
            ArgumentStyle::Json => unreachable!("JSON has no bare strings"),
        };
        let (line_end, close) = close.split_at(close.len() - close.trim_start().len());
        let mut text = without([split_marker(close).0]);
        // The parser drops a line end ahead of the marker, so the limits must not count it.
        if !limits.is_empty() {
            text = format!("({text} & {}) {}", limits.join(" & "), quoted(line_end));
        }
        format!("{} {}", self.lark.spelled(open), self.lark.until(&text, close))
    }

    fn compiles(&mut self, key: String, grammar: impl FnOnce() -> TopLevelGrammar) -> bool {
        *self.tried.entry(key).or_insert_with(|| schema::try_out(grammar()).is_ok())
    }
}
