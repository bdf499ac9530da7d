//! A model's answer, as it is written.

use std::fmt;
use std::iter::Peekable;
use std::marker::PhantomData;

use kvern_runtime::{Event, Response, Stats};

use super::{Finish, runtime_error};
use crate::{Error, Result};

/// An iterator over the pieces of an answer, one for each step of the model. To cancel, drop it.
///
/// A piece is empty while a long prompt is read, while the model [reasons](Self::reasoning), and while a character
/// or a possible stop string is incomplete. An error is the last item.
#[must_use = "dropping an answer cancels it"]
pub struct Answer<'m> {
    updates: Peekable<Response>,
    /// As of the latest piece.
    stats: Stats,
    prompt_tokens: usize,
    reasoning: String,
    failure: Option<Error>,
    model: PhantomData<&'m mut ()>,
}

impl Answer<'_> {
    /// Waits for the first step, which tells how much of the prompt was cached.
    pub(super) fn new(response: Response, prompt_tokens: usize) -> Self {
        let mut updates = response.peekable();
        let cached = updates.peek().map_or(0, |first| first.stats.cached);
        let stats = Stats { cached, ..Stats::default() };
        Self { updates, stats, prompt_tokens, reasoning: String::new(), failure: None, model: PhantomData }
    }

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
        self.stats.finish
    }

    /// The tokens of the prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// How many of those the model already held.
    pub fn cached_tokens(&self) -> usize {
        self.stats.cached
    }

    /// The tokens of the answer so far, any end token included.
    pub fn generated_tokens(&self) -> usize {
        self.stats.generated
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        let update = self.updates.next()?;
        self.stats = update.stats;
        let mut piece = String::new();
        for event in update.events {
            match event {
                Event::Text(text) => piece += &text,
                Event::Reasoning(text) => self.reasoning += &text,
                Event::Finished { .. } => return None,
                Event::Failed(error) => return Some(Err(self.failure.insert(runtime_error(error)).clone())),
                // Neither tools nor logprobs were asked for.
                _ => {}
            }
        }
        Some(Ok(piece))
    }
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("finish", &self.finish()).finish_non_exhaustive()
    }
}
