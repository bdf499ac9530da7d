//! A model's answer, as it is written.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use std::{fmt, iter};

use kvern_runtime::{Event as RuntimeEvent, Response, Stats, Update};

use super::errors::runtime_error;
use super::{Event, Finish, Logprobs, Message, ToolCall};
use crate::{Error, Result};

/// An iterator over the pieces of an answer's text, one for each step of the model. To cancel, drop it.
///
/// A piece is empty during prefill, while the model [reasons](Self::reasoning) or writes a [call](Self::tool_calls), and
/// while a character or a possible stop string is incomplete. An error is the last item. To see all that happens as it
/// happens, read the [`events`](Self::events) instead.
#[must_use = "dropping an answer cancels it"]
pub struct Answer<'m> {
    response: Response,
    /// What the latest step brought, and the reader has not taken.
    pending: VecDeque<Result<Event>>,
    stats: Stats,
    prompt_tokens: usize,
    /// The rest hold what the reader has taken.
    message: Message,
    logprobs: Vec<Logprobs>,
    prompt_logprobs: Vec<Logprobs>,
    finish: Option<Finish>,
    stop_string: Option<String>,
    failure: Option<Error>,
    model: PhantomData<&'m ()>,
}

impl Answer<'_> {
    pub(super) fn new(response: Response, prompt_tokens: usize) -> Self {
        Self {
            response,
            pending: VecDeque::new(),
            stats: Stats::default(),
            prompt_tokens,
            message: Message::assistant(""),
            logprobs: Vec::new(),
            prompt_logprobs: Vec::new(),
            finish: None,
            stop_string: None,
            failure: None,
            model: PhantomData,
        }
    }

    /// Waits for the first step, which tells how much of the prompt was cached.
    pub(super) fn started(mut self) -> Self {
        self.await_step();
        self
    }

    /// Waits for the rest of the answer, and gives the text of that rest.
    pub fn text(&mut self) -> Result<String> {
        self.failure.clone().map_or_else(|| self.collect(), Err)
    }

    /// Waits for the rest of the answer, and gives all of it as the model's turn, with its reasoning and calls.
    pub fn message(&mut self) -> Result<Message> {
        self.text()?;
        Ok(self.message.clone())
    }

    /// An iterator that waits for each further event. The last is [`Event::Finished`] or an error.
    pub fn events(&mut self) -> impl Iterator<Item = Result<Event>> {
        iter::from_fn(|| {
            self.await_step();
            self.take_pending()
        })
    }

    /// Waits this long at most, and returns whether the next piece or event, or the end, can be had without waiting.
    /// It is for the Python module, which looks for signals meanwhile.
    #[doc(hidden)]
    pub fn is_ready_within(&mut self, patience: Duration) -> bool {
        if self.pending.is_empty() {
            match self.response.next_within(patience) {
                Ok(update) => self.receive(update),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        true
    }

    /// The same answer, which no longer borrows its model. If that is dropped first, the answer ends with an error.
    /// It is for the Python module, whose objects cannot borrow.
    #[doc(hidden)]
    pub fn detach(self) -> Answer<'static> {
        let Self {
            response,
            pending,
            stats,
            prompt_tokens,
            message,
            logprobs,
            prompt_logprobs,
            finish,
            stop_string,
            failure,
            ..
        } = self;
        Answer {
            response,
            pending,
            stats,
            prompt_tokens,
            message,
            logprobs,
            prompt_logprobs,
            finish,
            stop_string,
            failure,
            model: PhantomData,
        }
    }

    /// What the model has thought so far, in a chat. It is no part of the answer's text.
    pub fn reasoning(&self) -> &str {
        &self.message.reasoning
    }

    /// The calls so far. The last may be incomplete until the answer ends.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.message.tool_calls
    }

    /// Those of each token so far, if they were [asked for](super::GenerateOptions::logprobs).
    pub fn logprobs(&self) -> &[Logprobs] {
        &self.logprobs
    }

    /// Those of the prompt from its second token on, if they were [asked for](super::GenerateOptions::prompt_logprobs).
    pub fn prompt_logprobs(&self) -> &[Logprobs] {
        &self.prompt_logprobs
    }

    /// Why the answer ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// The stop string that ended it, if one did.
    pub fn stop_string(&self) -> Option<&str> {
        self.finish.and(self.stop_string.as_deref())
    }

    /// The tokens of the prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// How many of those the model already held. After [`submit`](super::Model::submit), the first piece or event tells.
    pub fn cached_tokens(&self) -> usize {
        self.stats.cached
    }

    /// The tokens of the answer so far, any end token included.
    pub fn generated_tokens(&self) -> usize {
        // The first step may have been awaited before anything was read.
        let unread = self.pending.iter().filter(|event| matches!(event, Ok(Event::Token(_)))).count();
        self.stats.generated - unread
    }

    /// Leaves some events pending, unless the answer is over.
    fn await_step(&mut self) {
        if self.pending.is_empty()
            && let Some(update) = self.response.next()
        {
            self.receive(update);
        }
    }

    fn receive(&mut self, update: Update) {
        self.stats = update.stats;
        update.events.into_iter().for_each(|event| self.translate(event));
        if self.pending.is_empty() {
            self.pending.push_back(Ok(Event::Prefill(self.stats.cached + self.stats.prompt.tokens)));
        }
    }

    fn translate(&mut self, event: RuntimeEvent) {
        let mut add = |event| self.pending.push_back(Ok(event));
        match event {
            RuntimeEvent::PromptLogprobs(scores) => {
                scores.into_iter().for_each(|score| add(Event::PromptLogprobs(Logprobs::of(score))));
            }
            RuntimeEvent::Token { id, logprobs } => {
                add(Event::Token(id));
                logprobs.into_iter().for_each(|score| add(Event::Logprobs(Logprobs::of(score))));
            }
            RuntimeEvent::Text(text) => add(Event::Text(text)),
            RuntimeEvent::Reasoning(text) => add(Event::Reasoning(text)),
            RuntimeEvent::ToolCall { id, name } => add(Event::ToolCall { id, name }),
            RuntimeEvent::ToolArguments(text) => add(Event::ToolArguments(text)),
            RuntimeEvent::Finished { reason, stop } => {
                add(Event::Finished(reason));
                self.stop_string = stop;
            }
            RuntimeEvent::Failed(error) => self.pending.push_back(Err(runtime_error(error))),
            RuntimeEvent::Pooled(_) => unreachable!("only an embedder pools"),
        }
    }

    fn take_pending(&mut self) -> Option<Result<Event>> {
        let event = self.pending.pop_front()?;
        match &event {
            Ok(Event::Prefill(_) | Event::Token(_)) => {}
            Ok(Event::Logprobs(logprobs)) => self.logprobs.push(logprobs.clone()),
            Ok(Event::PromptLogprobs(logprobs)) => self.prompt_logprobs.push(logprobs.clone()),
            Ok(Event::Text(text)) => self.message.content += text,
            Ok(Event::Reasoning(text)) => self.message.reasoning += text,
            Ok(Event::ToolCall { id, name }) => self.message.tool_calls.push(ToolCall::new(id, name, "")),
            Ok(Event::ToolArguments(text)) => {
                self.message.tool_calls.last_mut().expect("a call starts before its arguments").arguments +=
                    text;
            }
            Ok(Event::Finished(reason)) => self.finish = Some(*reason),
            Err(error) => self.failure = Some(error.clone()),
        }
        Some(event)
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.await_step();
        let mut piece = None;
        while let Some(event) = self.take_pending() {
            match event {
                Ok(Event::Finished(_)) => {}
                Ok(Event::Text(text)) => *piece.get_or_insert_with(String::new) += &text,
                Ok(_) => _ = piece.get_or_insert_with(String::new),
                Err(error) => return Some(Err(error)),
            }
        }
        piece.map(Ok)
    }
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("finish", &self.finish()).finish_non_exhaustive()
    }
}
