//! What a request gets back.

use crate::{Error, Finish, Score, Stats};

/// What one token, or one step of prefill, brought one of a request's results.
#[derive(Debug)]
pub struct Update {
    /// Which result: the choices of the first prompt come first, and then those of the next. Each passage has one.
    pub index: usize,
    /// Its counts and times so far.
    pub stats: Stats,
    /// What is new, which during prefill is nothing. An event that [ends the result](Event::is_last) comes alone.
    pub events: Vec<Event>,
}

/// A piece of a result.
#[derive(Debug)]
pub enum Event {
    /// The next logprobs of the prompt. They start at its second token, as nothing predicts the first.
    PromptLogprobs(Vec<Score>),
    /// The next token. What it makes certain of the text, the reasoning or a call follows in the same update.
    Token {
        /// Its id.
        id: u32,
        /// Its logprob and the likeliest tokens, if those were asked for.
        logprobs: Option<Score>,
    },
    /// More of the answer's text.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// Starts a tool call.
    ToolCall {
        /// A new id. A model's own repeat from turn to turn, which confuses agents.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of the latest call's JSON object.
    ToolArguments(String),
    /// The answer is complete.
    Finished {
        /// Why.
        reason: Finish,
        /// The stop string, if one ended it.
        stop: Option<String>,
    },
    /// A passage's embedding, or its ranking scores.
    Pooled(Vec<f32>),
    /// This result cannot go on. Others do.
    Failed(Error),
}

impl Event {
    /// Whether it ends its result.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Finished { .. } | Self::Pooled(_) | Self::Failed(_))
    }
}

impl Update {
    /// Whether it ends its result.
    pub fn is_last(&self) -> bool {
        self.events.last().is_some_and(Event::is_last)
    }
}
