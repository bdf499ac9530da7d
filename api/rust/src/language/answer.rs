//! A model's answer, as it is written.

use std::fmt;

use kvern_engine::{Engine, Generation, Sampler};
use kvern_text::Part;

use super::{Finish, engine_error};
use crate::{Error, Result};

/// An iterator over the pieces of an answer. Each takes one step of the model; to cancel, drop it.
///
/// A piece is empty while a long prompt is read, while the model [reasons](Self::reasoning), and while a character
/// or a possible stop string is incomplete. An error is the last item.
#[must_use = "nothing is computed until the answer is read"]
pub struct Answer<'m> {
    pub(super) engine: &'m mut Engine,
    pub(super) sampler: Sampler<'m>,
    pub(super) generation: Generation,
    pub(super) prompt_tokens: usize,
    pub(super) reasoning: String,
    pub(super) failure: Option<Error>,
}

impl Answer<'_> {
    /// Waits for the rest of the answer.
    pub fn text(&mut self) -> Result<String> {
        self.failure.clone().map_or_else(|| self.collect(), Err)
    }

    /// What the model has thought so far, in a chat. It is no part of the answer's text.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// Why the answer ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.generation.stats().finish
    }

    /// The tokens of the prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// How many of those the model already held.
    pub fn cached_tokens(&self) -> usize {
        self.generation.stats().cached
    }

    /// The tokens of the answer so far, any end token included.
    pub fn generated_tokens(&self) -> usize {
        self.generation.stats().generated
    }

    fn content_of(&mut self, parts: Vec<Part>) -> String {
        let mut content = String::new();
        for part in parts {
            match part {
                Part::Text(text) => content += &text,
                Part::Reasoning(text) => self.reasoning += &text,
                // No tools are on offer.
                Part::Call { .. } | Part::Arguments(_) => {}
            }
        }
        content
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        if self.failure.is_some() {
            return None;
        }
        let parts = self.generation.next_parts(self.engine, &mut self.sampler).map_err(engine_error);
        let parts = parts.inspect_err(|error| self.failure = Some(error.clone())).transpose()?;
        Some(parts.map(|parts| self.content_of(parts)))
    }
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("finish", &self.finish()).finish_non_exhaustive()
    }
}
