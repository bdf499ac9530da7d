//! Sends each turn of a conversation to the model, and streams its answers to standard output.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use indicatif::ProgressBar;
use kvern_base::log;
use kvern_runtime::{
    Chat, ChatOptions, EngineError, Error, Event, Finish, Input, Message, Prepared, Request, Role, Runtime,
    Stats,
};

use super::screen::Screen;
use crate::outcome::{Failure, Result};
use crate::progress;

/// How often a silent answer looks whether it has been cancelled.
const PATIENCE: Duration = Duration::from_millis(100);

/// A loaded model, and what all the requests of a chat share.
pub struct ChatSession {
    pub runtime: Arc<Runtime>,
    /// All but its input.
    pub request: Request,
    /// `None` continues the conversation as plain text, with no chat template.
    pub template: Option<ChatOptions>,
}

impl ChatSession {
    /// The request for the next turn, if the template accepts the conversation and it fits the context.
    pub fn prepare(&self, messages: &[Message]) -> Result<Prepared> {
        let input = match self.template.clone() {
            Some(options) => Chat { messages: messages.to_vec(), options }.into(),
            None => Input::prompt(joined(messages)),
        };
        self.runtime.prepare(Request { input, ..self.request.clone() }).map_err(|error| match error {
            Error::Engine(EngineError::ContextExceeded { .. }) => {
                Failure::Failed(format!("{error}; shorten it, or raise -c"))
            }
            _ => error.into(),
        })
    }

    /// Fails unless a message may have pictures.
    pub fn check_sight(&self) -> Result {
        let cause = match (self.runtime.sees(), &self.template) {
            (true, Some(_)) => return Ok(()),
            (true, None) => "a picture needs a chat template",
            (false, _) => {
                "this model cannot be shown pictures; if it has an image projector, give that with --mmproj"
            }
        };
        Err(Failure::Failed(cause.into()))
    }

    /// Prints the answer as it comes, until it ends or is `cancelled`, and returns it.
    pub fn answer(&mut self, prepared: Prepared, cancelled: impl Fn() -> bool) -> Result<Message> {
        // With the same seed, /regen would repeat the answer.
        let seed = &mut self.request.sampling.seed;
        *seed = seed.map(|seed| seed.wrapping_add(1));

        prepared.prompts().for_each(|tokens| log::debug!("tokens: {tokens:?}"));
        let prompt_len = prepared.prompts().map(<[u32]>::len).sum();
        let mut response = self.runtime.stream(prepared);
        let (mut answer, mut screen) = (Message::assistant(""), Screen::new());
        let (mut stats, mut bar) = (Stats::default(), None);
        while !cancelled() {
            let update = match response.next_within(PATIENCE) {
                Ok(update) => update,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            stats = update.stats;
            bar = update.events.is_empty().then(|| show_prefill(bar, &stats, prompt_len));
            for event in update.events {
                match event {
                    Event::Text(text) => {
                        screen.content(&text)?;
                        answer.content += &text;
                    }
                    Event::Reasoning(text) => {
                        screen.reasoning(&text);
                        answer.reasoning += &text;
                    }
                    Event::Failed(error) => return Err(error.into()),
                    // Neither tools nor logprobs were asked for.
                    _ => {}
                }
            }
        }
        drop((response, bar));
        screen.finish()?;
        if answer.content.is_empty() && !answer.reasoning.is_empty() && stats.finish.is_some() {
            log::warn!("the model ended in its reasoning, so there is no answer");
        }
        report(stats, self.runtime.context());
        Ok(answer)
    }
}

/// A conversation as one text, in which each answer continues the message before it.
fn joined(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == Role::User { "" } else { "\n" };
    messages.iter().flat_map(|message| [&message.content, ending(message)]).collect()
}

fn show_prefill(bar: Option<ProgressBar>, stats: &Stats, prompt_len: usize) -> ProgressBar {
    let bar = bar.unwrap_or_else(|| progress::counting("Reading", prompt_len - stats.cached, "tokens"));
    bar.set_position(stats.prompt.tokens as u64);
    bar
}

fn report(Stats { cached, prompt, generated, decoding, drafted, accepted, finish }: Stats, context: usize) {
    if finish == Some(Finish::ContextFull) {
        log::warn!("the answer was cut short, as the context of {context} tokens is full");
    }
    let cached = if cached > 0 { format!(" after {cached} cached") } else { String::new() };
    let (read, reading, writing) = (prompt.tokens, prompt.rate(), decoding.rate());
    let drafts =
        if drafted > 0 { format!("; drafts: {accepted} of {drafted} accepted") } else { String::new() };
    log::info!(
        "[prompt: {read} tokens{cached}, {reading:.1}/s; answer: {generated} tokens, {writing:.1}/s{drafts}]"
    );
}
