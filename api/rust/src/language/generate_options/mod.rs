//! How an answer is written, and where it stops.

mod chat;
mod sampling;

use kvern_runtime::{Input, Request, Sampling};

use super::Grammar;
use super::errors::runtime_error;
use crate::{Error, Result};
use chat::ChatSettings;
use sampling::SamplingSettings;

/// How an answer is written, and where it stops. Settings mean what they do for `kvern run` and the server.
///
/// One that is left alone takes the value that the model's file recommends, or else the default given
/// here. One that is out of range is an error when the answer starts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    max_tokens: Option<usize>,
    stop: Vec<String>,
    grammar: Option<Grammar>,
    logprobs: Option<usize>,
    prompt_logprobs: bool,
    cache_salt: [u8; 32],
    adapter_scales: Vec<f32>,
    sampling: SamplingSettings,
    chat: ChatSettings,
}

impl GenerateOptions {
    /// Random choices, until the model ends its answer or the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the answer after this many tokens.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Adds a text that ends the answer and is left out of it. It is not sought in reasoning.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Holds the answer's text to a JSON Schema or another grammar.
    pub fn grammar(self, grammar: Grammar) -> Self {
        Self { grammar: Some(grammar), ..self }
    }

    /// Gives each token's logprob, with those of this many of the likeliest tokens in its place.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Gives the logprobs of the prompt too, none of which can then come from the cache.
    pub fn prompt_logprobs(self, on: bool) -> Self {
        Self { prompt_logprobs: on, ..self }
    }

    /// Shares the cache only with answers that have the same salt, so that one user cannot tell what another has sent.
    pub fn cache_salt(self, salt: &str) -> Self {
        Self { cache_salt: blake3::hash(salt.as_bytes()).into(), ..self }
    }

    /// Sets how much of each of the model's [adapters](super::ModelOptions::adapter) applies, in their order. 0 is none.
    pub fn adapter_scales(self, scales: &[f32]) -> Self {
        Self { adapter_scales: scales.into(), ..self }
    }

    /// A request whose sampling is `recommended`, with the settings that were given.
    pub(super) fn request(&self, input: Input, recommended: &Sampling) -> Result<Request> {
        if self.chat.has_tools() && !matches!(input, Input::Chat(_)) {
            return Err(Error::argument("only a chat can have tools"));
        }
        Ok(Request {
            input,
            sampling: self.sampling.over(recommended).map_err(runtime_error)?,
            max_tokens: self.max_tokens,
            stop: self.stop.clone(),
            grammar: self.grammar.as_ref().map(Grammar::for_runtime).transpose()?,
            logprobs: self.logprobs.or(self.prompt_logprobs.then_some(0)),
            prompt_logprobs: self.prompt_logprobs,
            cache_salt: self.cache_salt,
            adapter_scales: self.adapter_scales.clone(),
            ..Request::default()
        })
    }
}
