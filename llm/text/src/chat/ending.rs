//! The end of a prompt: where it leaves the model, and the start of an answer that is to be continued.

use super::escaping::Escaper;
use super::{Message, marks};
use crate::{ReasoningFormat, Start, Tokenizer};

/// An escaped prompt that has opened the model's turn.
pub struct Ending<'a> {
    pub prompt: String,
    pub start: Start,
    markers: Option<ReasoningFormat>,
    /// The template, which shows whether line ends go with the markers.
    source: &'a str,
    tokenizer: &'a Tokenizer,
}

impl<'a> Ending<'a> {
    pub fn new(
        prompt: String,
        markers: Option<ReasoningFormat>,
        source: &'a str,
        tokenizer: &'a Tokenizer,
    ) -> Self {
        let ends_with = |marker| prompt.trim_end().ends_with(&marks::own(tokenizer, marker));
        let start = match markers {
            Some(markers) if ends_with(markers.open) => Start::Reasoning,
            // Where content has a marker, every turn opens just as reasoning closes.
            Some(markers) if markers.content.is_empty() && ends_with(markers.close) => Start::AfterReasoning,
            _ => Start::Fresh,
        };
        Self { prompt, start, markers, source, tokenizer }
    }

    /// Adds the answer so far. Its content may open with its reasoning, between markers.
    pub fn continue_from(&mut self, answer: &Message) {
        let escaper = Escaper::new(self.tokenizer);
        let hide = |text| escaper.text(text);
        let mut content = answer.content.as_str();
        if let Some(markers) = self.markers
            && let Some(rest) = content.trim_start().strip_prefix(markers.open)
        {
            let Some((reasoning, after)) = rest.split_once(markers.close) else {
                return self.reason(&hide(rest.trim_start()));
            };
            self.reason(&hide(reasoning.trim()));
            self.close_reasoning();
            content = after.trim_start();
        } else if !answer.reasoning.is_empty() {
            self.reason(&hide(&answer.reasoning));
        }
        self.say(&hide(content));
    }

    pub fn close_reasoning(&mut self) {
        if let Some(markers) = self.markers.filter(|_| self.start == Start::Reasoning) {
            self.write(&[self.gap(markers.open, "\n"), markers.close, self.gap(markers.close, "\n\n")]);
            self.start = Start::AfterReasoning;
        }
    }

    /// Reasoning is left out, as in earlier turns, if the model has none or the template has closed it.
    fn reason(&mut self, reasoning: &str) {
        if let Some(markers) = self.markers.filter(|_| self.start == Start::Fresh) {
            self.write(&[markers.open, self.gap(markers.open, "\n")]);
            self.start = Start::Reasoning;
        }
        if self.start == Start::Reasoning {
            self.prompt += reasoning;
        }
    }

    fn say(&mut self, content: &str) {
        if !content.is_empty() {
            self.close_reasoning();
            self.write(self.markers.and_then(|markers| markers.content.get(..1)).unwrap_or_default());
            self.prompt += content;
            self.start = Start::Content;
        }
    }

    /// Adds markers, as the template would.
    fn write(&mut self, markers: &[&str]) {
        self.prompt += &marks::own(self.tokenizer, &markers.concat());
    }

    /// `line_ends` if the template writes them after `marker`.
    fn gap(&self, marker: &str, line_ends: &'static str) -> &'static str {
        if self.source.contains(&format!("{marker}{}", line_ends.escape_default())) { line_ends } else { "" }
    }
}
