//! What a lazy grammar waits for. Until then, an answer is free.

use std::sync::Arc;

use kvern_text::Tokenizer;
use regex::bytes::{Regex, RegexBuilder};

use crate::Refusable;

const MAX_TRIGGERS: usize = 64;
/// The most bytes in a compiled pattern, which is sought in the whole answer after each token.
const MAX_PATTERN_BYTES: usize = 1 << 18;

/// Where in an answer a lazy grammar starts to apply.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    /// At this token.
    Token(u32),
    /// At this text.
    Word(String),
    /// At a match of this regular expression, or at its first group that is not empty.
    Pattern(String),
    /// The same, but the expression must match all of the answer so far.
    WholePattern(String),
}

/// The triggers, and the answer so far.
#[derive(Clone)]
pub(crate) struct Watch {
    tokenizer: Arc<Tokenizer>,
    trigger_tokens: Vec<u32>,
    patterns: Vec<Regex>,
    text: Vec<u8>,
    /// Each token, and where its text starts.
    tokens: Vec<(u32, usize)>,
}

/// A piece of the answer that the grammar must catch up on: its text, and its token if it is a whole one.
pub(crate) type Missed = (Vec<u8>, Option<u32>);

impl Watch {
    pub fn new(triggers: &[Trigger], tokenizer: Arc<Tokenizer>) -> Refusable<Self> {
        if triggers.len() > MAX_TRIGGERS {
            return Err(format!("it has more than {MAX_TRIGGERS} triggers"));
        }
        let (mut trigger_tokens, mut patterns) = (Vec::new(), Vec::new());
        for trigger in triggers {
            match trigger {
                Trigger::Token(token) => trigger_tokens.push(*token),
                Trigger::Word(word) => patterns.push(compile(&regex::escape(word))?),
                Trigger::Pattern(pattern) => patterns.push(compile(pattern)?),
                Trigger::WholePattern(pattern) => patterns.push(compile(&format!("^(?:{pattern})$"))?),
            }
        }
        Ok(Self { tokenizer, trigger_tokens, patterns, text: Vec::new(), tokens: Vec::new() })
    }

    /// Takes the next token. If that triggers the grammar, returns the answer from where it applies.
    pub fn push(&mut self, token: u32) -> Option<Vec<Missed>> {
        // Its spelling is no part of the answer, and nothing follows it.
        if self.tokenizer.ends_generation(token) {
            return None;
        }
        let bytes = self.tokenizer.token_bytes(token);
        if self.trigger_tokens.contains(&token) {
            return Some(vec![(bytes, Some(token))]);
        }
        self.tokens.push((token, self.text.len()));
        self.text.extend(bytes);
        let found = self.patterns.iter().find_map(|pattern| pattern.captures(&self.text))?;
        let group = found.iter().skip(1).flatten().find(|group| !group.is_empty());
        let from = group.or(found.get(0))?.start();

        let ends = self.tokens.iter().skip(1).map(|&(_, start)| start).chain([self.text.len()]);
        let missed = self.tokens.iter().zip(ends).filter(|&(_, end)| end > from);
        let piece = |(&(token, start), end): (&(u32, usize), usize)| {
            (self.text[start.max(from)..end].to_vec(), (start >= from).then_some(token))
        };
        Some(missed.map(piece).collect())
    }
}

fn compile(pattern: &str) -> Refusable<Regex> {
    RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("its trigger {pattern:.100} is refused: {cause}")
    })
}
