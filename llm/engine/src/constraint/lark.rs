//! Collects the rules of a grammar in llguidance's Lark form.
//!
//! There, a terminal is a regular expression, and the lexer takes the longest match without going back. So a
//! terminal must never be able to run on into what follows it.

use std::collections::HashMap;

use super::vocabulary::Vocabulary;

pub(super) struct Lark<'v> {
    pub vocabulary: &'v Vocabulary,
    source: String,
    count: usize,
    /// The name of each body, so that it is compiled once.
    names: HashMap<String, String>,
}

impl<'v> Lark<'v> {
    pub fn new(vocabulary: &'v Vocabulary) -> Self {
        Self { vocabulary, source: String::new(), count: 0, names: HashMap::new() }
    }

    /// A name for a rule that is defined later.
    pub fn declare(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.source.extend([name, ": ", body, "\n"]);
    }

    /// The name of a rule that matches any of `choices`, or the empty text if there are none.
    pub fn choice(&mut self, choices: impl IntoIterator<Item = String>) -> String {
        let body = choices.into_iter().collect::<Vec<_>>().join(" | ");
        self.named(if body.is_empty() { quoted("") } else { body }, str::to_owned)
    }

    /// The name of a terminal.
    pub fn terminal(&mut self, body: &str) -> String {
        self.named(format!("({body})"), str::to_uppercase)
    }

    fn named(&mut self, body: String, case: fn(&str) -> String) -> String {
        if let Some(name) = self.names.get(&body) {
            return name.clone();
        }
        let name = case(&self.declare());
        self.define(&name, &body);
        self.names.insert(body, name.clone());
        name
    }

    pub fn finish(mut self, start: &str) -> String {
        self.define("start", start);
        self.source
    }
}

/// An expression that matches exactly `text`.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// An expression that matches from `least` to `most` of `expression` in a row.
pub(super) fn repeated(expression: &str, least: u32, most: Option<u32>) -> String {
    match (least, most) {
        (_, Some(0)) => quoted(""),
        (1, Some(1)) => expression.into(),
        (_, Some(most)) => format!("({expression}){{{least},{most}}}"),
        (_, None) => format!("({expression}){{{least},}}"),
    }
}
