//! Collects the rules of a grammar in llguidance's Lark form.
//!
//! There, a terminal is a regular expression, and the lexer takes the longest match without going back. So a
//! terminal must never be able to run on into what follows it.

use super::vocabulary::Vocabulary;

pub(super) struct Lark<'v> {
    pub vocabulary: &'v Vocabulary,
    source: String,
    count: usize,
}

impl<'v> Lark<'v> {
    pub fn new(vocabulary: &'v Vocabulary) -> Self {
        Self { vocabulary, source: String::new(), count: 0 }
    }

    /// A name for a rule that is defined later.
    pub fn declare(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.source.extend([name, ": ", body, "\n"]);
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
