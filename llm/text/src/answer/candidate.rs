//! Text that is a call only if the answer ends with it: one inside open reasoning, or one that lacks its tags.

use serde::de::IgnoredAny;

use super::parser::Fit;
use super::{AnswerFormat, AnswerParser, CallFormat, Part};

#[derive(Clone, Debug)]
pub struct Candidate {
    /// What it is otherwise.
    pub text: String,
    format: CallFormat,
    parser: AnswerParser,
    parts: Vec<Part>,
}

impl Candidate {
    pub fn new(format: CallFormat, answer: &AnswerFormat) -> Self {
        let parser =
            AnswerFormat { calls: vec![format], tools: answer.tools.clone(), ..Default::default() }.parser();
        Self { text: String::new(), format, parser, parts: Vec::new() }
    }

    /// Takes more text, and returns whether all of it may still be calls.
    pub fn push(&mut self, text: &str) -> bool {
        self.text += text;
        let parts = self.parser.push(text);
        let has_text = parts.iter().any(|part| matches!(part, Part::Text(_)));
        for part in parts {
            match (self.parts.last_mut(), part) {
                (Some(Part::Arguments(json)), Part::Arguments(more)) => *json += &more,
                (_, part) => self.parts.push(part),
            }
        }
        !has_text
    }

    /// The calls, if the text is whole calls that `fit`, and nothing else.
    pub fn calls(&mut self, fit: Fit) -> Option<Vec<Part>> {
        let ending = self.format.close.first().or(self.format.after_arguments.first()).unwrap_or(&"");
        let last_marker = ending.rsplit('\n').next().unwrap_or_default();
        let mut rest = self.parser.finish().into_iter();
        if let Some(Part::Arguments(json)) = self.parts.last_mut() {
            while let Some(Part::Arguments(more)) = rest.as_slice().first() {
                *json += more;
                rest.next();
            }
        }
        self.parts.extend(rest);
        let is_call = |parts: &[Part]| match parts {
            [Part::Call { name }, Part::Arguments(json)] => {
                serde_json::from_str::<IgnoredAny>(json).is_ok() && fit(name, json)
            }
            _ => false,
        };
        let is_whole = self.text.trim_end().ends_with(last_marker) && self.parts.chunks(2).all(is_call);
        (is_whole && !self.parts.is_empty()).then(|| std::mem::take(&mut self.parts))
    }
}
