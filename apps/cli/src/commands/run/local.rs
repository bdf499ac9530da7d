//! Answers with a model in this process.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;

use kvern_base::log;
use kvern_runtime::{
    Chat, ChatOptions, EncodeOptions, EngineError, Error, Event, Finish, Input, Message, Prepared, Request,
    Role, Runtime, Stats,
};

use super::respondent::{PATIENCE, Reply, Respondent, is_crowded, report};
use super::screen::Screen;
use crate::flags::SamplingFlags;
use crate::outcome::{Failure, Result};

pub struct Local {
    pub runtime: Arc<Runtime>,
    /// What all the requests of a chat share. Its sampling is the model's own.
    pub request: Request,
    /// `None` continues the conversation as plain text, with no chat template.
    pub template: Option<ChatOptions>,
}

impl Respondent for Local {
    fn check_sight(&self) -> Result {
        let cause = match (self.runtime.sees(), &self.template) {
            (true, Some(_)) => return Ok(()),
            (true, None) => "a picture needs a chat template",
            (false, _) => {
                "this model cannot be shown pictures; if it has an image projector, give that with --mmproj"
            }
        };
        Err(Failure::Failed(cause.into()))
    }

    fn is_crowded_by(&self, messages: &[Message]) -> bool {
        let tokens = match self.input(messages) {
            Input::Chat(chat) => self.runtime.tokenize_chat(&chat),
            _ => {
                self.runtime.tokenize(&joined(messages), EncodeOptions { add_bos: true, parse_special: true })
            }
        };
        match tokens {
            Ok(tokens) => is_crowded(tokens.len(), self.runtime.context(), self.request.max_tokens),
            Err(error) => matches!(error, Error::TextTooLong { .. }),
        }
    }

    fn answer(
        &mut self,
        messages: &[Message],
        sampling: &SamplingFlags,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Reply> {
        let sampling = sampling.over(self.request.sampling.clone())?;
        let request = Request { input: self.input(messages), sampling, ..self.request.clone() };
        // A Modelfile's seed moves on as a flag's does.
        let seed = &mut self.request.sampling.seed;
        *seed = seed.map(|seed| seed.wrapping_add(1));
        match self.runtime.prepare(request) {
            Ok(prepared) => self.stream(prepared, cancelled).map(Reply::Answer),
            Err(error @ Error::Engine(EngineError::ContextExceeded { .. })) => {
                Ok(Reply::Refused(format!("{error}; shorten it, or raise -c")))
            }
            Err(error) => Ok(Reply::Refused(error.to_string())),
        }
    }
}

impl Local {
    fn input(&self, messages: &[Message]) -> Input {
        match self.template.clone() {
            Some(options) => Chat { messages: messages.to_vec(), options }.into(),
            None => Input::prompt(joined(messages)),
        }
    }

    fn stream(&self, prepared: Prepared, cancelled: &dyn Fn() -> bool) -> Result<Message> {
        prepared.prompts().for_each(|tokens| log::debug!("tokens: {tokens:?}"));
        let prompt_len = prepared.prompts().map(<[u32]>::len).sum::<usize>();
        let mut response = self.runtime.stream(prepared);
        let (mut screen, mut stats) = (Screen::new(), Stats::default());
        while !cancelled() {
            let update = match response.next_within(PATIENCE) {
                Ok(update) => update,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            stats = update.stats;
            if update.events.is_empty() {
                screen.prefill(stats.prompt.tokens, prompt_len - stats.cached);
            }
            for event in update.events {
                match event {
                    Event::Text(text) => screen.content(&text)?,
                    Event::Reasoning(text) => screen.reasoning(&text),
                    Event::Failed(error) => return Err(error.into()),
                    // Neither tools nor logprobs were asked for.
                    _ => {}
                }
            }
        }
        drop(response);
        let answer = screen.finish()?;
        if stats.finish == Some(Finish::ContextFull) {
            log::warn!(
                "the answer was cut short, as the context of {} tokens is full",
                self.runtime.context()
            );
        }
        report(&answer, stats);
        Ok(answer)
    }
}

/// A conversation as one text, in which each answer continues the message before it.
fn joined(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == Role::User { "" } else { "\n" };
    messages.iter().flat_map(|message| [&message.content, ending(message)]).collect()
}
