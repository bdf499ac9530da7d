//! The rules for strings that are written as they are, between markers.

use kvern_text::{ArgumentStyle, Tags};
use llguidance::api::TopLevelGrammar;
use llguidance::regex_to_lark;
use serde_json::Value;

use super::values::{Values, names};
use crate::lark::{quoted, repeated};
use crate::markers::{ANY, GAP, pattern, split_marker, without};
use crate::schema;

/// What lies between the single quotes of one of Python's strings. Some templates leave line ends and tabs unescaped.
const PYTHON_TEXT: &str = r"/([^'\\\x00-\x08\x0b-\x1f]|\\(['\\nrt]|x[0-9a-f]{2}|u[0-9a-cef][0-9a-f]{3}|U00(0[1-9a-f]|10)[0-9a-f]{4}))*/";
/// The same with no escapes, which would upset a length or a pattern.
const PLAIN_PYTHON_TEXT: &str = r"/[^'\\\x00-\x1f]*/";

impl Values<'_, '_> {
    /// A string in Python's single quotes, if all of its schema can be enforced there.
    pub fn python_string(&mut self, schema: &Value) -> Option<String> {
        let lacked_before = std::mem::take(&mut self.lacking);
        let limits = self.limits(schema);
        let is_enforced = std::mem::replace(&mut self.lacking, lacked_before).is_empty();
        let text = if limits.is_empty() {
            PYTHON_TEXT.into()
        } else {
            format!("{PLAIN_PYTHON_TEXT} & {}", all_of(&limits))
        };
        is_enforced.then(|| self.lark.terminal(&format!("\"'\" ({text}) \"'\"")))
    }

    /// A string with the markers around it.
    pub fn bare_string(&mut self, schema: &Value, style: ArgumentStyle) -> String {
        let limits = self.limits(schema);
        self.enclosed(limits, style)
    }

    /// Text that fits all of `limits`, between the markers of a bare string.
    pub fn enclosed(&mut self, limits: Vec<String>, style: ArgumentStyle) -> String {
        let (open, delimiter) = match style {
            ArgumentStyle::Tagged(tags) => (tags.before_value, tags.after_value),
            ArgumentStyle::Quoted(quote) => (quote, quote),
            ArgumentStyle::Json | ArgumentStyle::Keywords => unreachable!("JSON has no bare strings"),
        };
        let (open, (line_end, close)) = (self.lark.spelled(open), split_line_end(delimiter));
        if self.is_spelled_out(delimiter) {
            // The lexer never goes back, so this must not be able to run on past the first delimiter.
            let whole = quoted(delimiter);
            let value = format!("({} {whole}) & ~({ANY} {whole} /(?s:.+)/)", all_of(&limits));
            // An empty value may have a single line end between its tags.
            let empty = limits.is_empty().then(|| self.lark.terminal(&quoted(close)));
            let value = self.lark.terminal(&format!("{value} & ~({} {ANY})", quoted(close)));
            return format!("{open} {}", self.lark.choice(empty.into_iter().chain([value])));
        }
        let mut text = without([split_marker(close).0]);
        // The parser drops a line end ahead of the marker, so the limits must not count it.
        if !limits.is_empty() {
            text = format!("({text} & {}) {}", all_of(&limits), quoted(line_end));
        }
        format!("{open} {}", self.lark.until(&text, close))
    }

    /// A string that runs to the tags that end the call, if `schema` takes free text.
    ///
    /// Other values need no such rule: there a model that slips is soon left with no choice but the right tag.
    pub fn unclosed_string(&mut self, schema: &Value, tags: Tags) -> Option<String> {
        let schemas = text_schemas(self.root, schema, true);
        let choices: Vec<String> = schemas.into_iter().map(|schema| self.unclosed(schema, tags)).collect();
        (!choices.is_empty()).then(|| self.lark.choice(choices))
    }

    fn unclosed(&mut self, schema: &Value, Tags { after_value, closing, .. }: Tags) -> String {
        let limits = self.limits(schema);
        let (line_end, closing) = split_line_end(closing);
        let text = format!("{} {}", all_of(&limits), quoted(if limits.is_empty() { "" } else { line_end }));
        let close = after_value.trim_start();
        let delimiter = if self.is_spelled_out(after_value) { after_value } else { split_marker(close).0 };
        let is_open = format!("~({ANY} {} {ANY}) & ~({} {ANY})", quoted(delimiter), quoted(close));
        // Where it can be, the last tag is matched as text. So the value may hold it, and go on.
        let (before, last) = closing.split_at(closing.rfind('<').unwrap_or(0));
        match self.lark.control(last) {
            Some(id) => format!(
                "{} <[{id}]>",
                self.lark.terminal(&format!("({text} {}) & {is_open}", pattern(before)))
            ),
            None => self.lark.terminal(&format!("({text} {} {GAP}) & {is_open}", pattern(closing))),
        }
    }

    /// Whether a delimiter is a line of plain text. Then only the whole of it ends a value.
    fn is_spelled_out(&self, delimiter: &str) -> bool {
        delimiter.starts_with('\n') && self.lark.vocabulary.marker(delimiter.trim()).is_none()
    }

    /// Parts of a terminal, each of which the whole string must match.
    fn limits(&mut self, schema: &Value) -> Vec<String> {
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
        limits
    }
}

fn all_of(limits: &[String]) -> String {
    if limits.is_empty() { ANY.into() } else { format!("({})", limits.join(" & ")) }
}

fn split_line_end(delimiter: &str) -> (&str, &str) {
    delimiter.split_at(delimiter.len() - delimiter.trim_start().len())
}

/// The choices of `schema` that take a string, and do not list the strings that they take. References may
/// form a cycle, so only one in a row is followed.
fn text_schemas<'a>(root: &'a Value, schema: &'a Value, may_refer: bool) -> Vec<&'a Value> {
    if let Some(target) = schema["$ref"].as_str().and_then(|reference| schema::target(root, reference)) {
        return if may_refer { text_schemas(root, target, false) } else { Vec::new() };
    }
    let is_untyped = schema["type"].is_null() && schema["properties"].is_null();
    let choices = ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| schema[keyword].as_array());
    match choices.filter(|_| is_untyped) {
        _ if schema.get("enum").or(schema.get("const")).is_some() => Vec::new(),
        Some(choices) => choices.iter().flat_map(|choice| text_schemas(root, choice, may_refer)).collect(),
        None => Vec::from_iter((is_untyped || names(&schema["type"], "string")).then_some(schema)),
    }
}
