//! Collects the rules of a grammar in llguidance's Lark form.
//!
//! There, a terminal is a regular expression, and the lexer takes the longest match without going back. So a
//! terminal must never be able to run on into what follows it.

use std::collections::HashMap;

use serde_json::Value;

use crate::validator::Validator;
use crate::vocabulary::Vocabulary;

pub(crate) struct Lark<'v> {
    pub vocabulary: &'v Vocabulary,
    /// The JSON Schemas among the rules, in which to look for the cause of a refusal.
    pub schemas: Vec<Value>,
    /// Each checks what the rule of its name captures.
    pub validators: Vec<(String, Validator)>,
    source: String,
    count: usize,
    /// The name of each body, so that it is compiled once.
    names: HashMap<String, String>,
}

impl<'v> Lark<'v> {
    pub fn new(vocabulary: &'v Vocabulary) -> Self {
        Self {
            vocabulary,
            schemas: Vec::new(),
            validators: Vec::new(),
            source: String::new(),
            count: 0,
            names: HashMap::new(),
        }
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

    /// The name of a rule that matches `body`, and whose text `validator` checks when the answer ends.
    pub fn validated(&mut self, body: &str, validator: Validator) -> String {
        let name = self.declare();
        self.define(&format!("{name}[capture]"), body);
        self.validators.push((name.clone(), validator));
        name
    }

    /// llguidance captures a rule only once it has seen what follows, so a grammar that does takes the ending token.
    pub fn finish(mut self, start: &str, captures: bool) -> String {
        let endings = Vec::from_iter(self.vocabulary.endings.iter().map(u32::to_string)).join(",");
        if captures && !endings.is_empty() {
            self.define("start", &format!("({start}) <[{endings}]>?"));
        } else {
            self.define("start", start);
        }
        self.source
    }
}

/// An expression that matches exactly `text`.
pub(crate) fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// An expression that matches from `least` to `most` of `expression` in a row.
pub(crate) fn repeated(expression: &str, least: u32, most: Option<u32>) -> String {
    match (least, most) {
        (_, Some(0)) => quoted(""),
        (1, Some(1)) => expression.into(),
        (_, Some(most)) => format!("({expression}){{{least},{most}}}"),
        (_, None) => format!("({expression}){{{least},}}"),
    }
}
