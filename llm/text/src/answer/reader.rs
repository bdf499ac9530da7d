//! From a model's tokens to the parts of its answer. Every front end reads answers through this.

use super::{AnswerFormat, AnswerParser, Part};
use crate::{Detokenizer, StopFilter, Tokenizer};

/// Decodes an answer, parses it, and ends it at a stop string.
///
/// Stop strings apply to the content alone, so they never cut reasoning or a call. One that is a control token's
/// spelling stops on that token, unless the token is a marker of the format.
#[derive(Clone, Debug)]
pub struct AnswerReader {
    decoder: Detokenizer,
    markers: Vec<u32>,
    parser: AnswerParser,
    stop: StopFilter,
}

impl AnswerReader {
    /// A reader at the start of an answer. In the default format, all that the model writes is content.
    ///
    /// `markers` are what [`AnswerFormat::markers`] gives.
    pub fn new(format: &AnswerFormat, markers: Vec<u32>, decoder: Detokenizer, stop: StopFilter) -> Self {
        Self { decoder: decoder.showing(markers.clone()), markers, parser: format.parser(), stop }
    }

    /// Takes the next token, and returns the parts that are now certain.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Vec<Part> {
        let is_stray = tokenizer.is_control(token) && !self.markers.contains(&token);
        if let Some(spelling) = tokenizer.spelling(token).filter(|_| is_stray) {
            if self.stop.strings().any(|stop| stop == spelling) {
                // The model has not ended the answer, so nothing that only may be a call is one.
                let parts = self.finish(|_, _| false);
                self.stop.stop_at(spelling);
                return parts;
            }
            let is_in_stop = self.stop.strings().any(|stop| stop.contains(spelling));
            if is_in_stop && !self.decoder.shows(token) && self.parser.is_in_content() {
                return Vec::from_iter(content(self.stop.push_unseen(spelling)));
            }
        }
        let parts = self.parser.push(&self.decoder.push(tokenizer, token));
        self.filter(parts)
    }

    /// Ends an answer that the model has ended, and returns what was held back.
    ///
    /// A call that lacks its tags or lies in open reasoning counts only if its name and arguments `fit`.
    pub fn finish(&mut self, fit: impl Fn(&str, &str) -> bool) -> Vec<Part> {
        self.end(|parser| parser.finish_checking(&fit))
    }

    /// Whether the answer so far may end in such a call.
    pub fn may_end_in_call(&self) -> bool {
        self.parser.has_candidate()
    }

    /// Ends an answer that has reached a limit, and returns what was held back.
    pub fn cut_short(&mut self) -> Vec<Part> {
        self.end(AnswerParser::cut_short)
    }

    /// The stop string that ended the answer, if one has.
    pub fn stopped(&self) -> Option<&str> {
        self.stop.stopped()
    }

    /// Whether the model is in its reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.parser.is_reasoning()
    }

    /// Whether it is, or may yet begin to reason.
    pub fn may_reason(&self) -> bool {
        self.parser.may_reason()
    }

    /// Whether the last token ends inside a character, or inside what may be a marker.
    pub fn is_undecided(&self) -> bool {
        self.decoder.is_inside_character() || self.parser.is_undecided()
    }

    fn end(&mut self, end_parser: impl FnOnce(&mut AnswerParser) -> Vec<Part>) -> Vec<Part> {
        let mut parts = self.parser.push(&self.decoder.finish());
        parts.extend(end_parser(&mut self.parser));
        let mut parts = self.filter(parts);
        parts.extend(content(self.stop.finish()));
        parts
    }

    fn filter(&mut self, parts: Vec<Part>) -> Vec<Part> {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                _ if self.stopped().is_some() => break,
                Part::Text(text) => kept.extend(content(self.stop.push(&text))),
                part => kept.extend(content(self.stop.finish()).into_iter().chain([part])),
            }
        }
        kept
    }
}

fn content(text: String) -> Option<Part> {
    (!text.is_empty()).then_some(Part::Text(text))
}
