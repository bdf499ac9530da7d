//! Shows an answer: its content on standard output, and its reasoning dimmed on a terminal.

use std::env;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::Style;
use indicatif::ProgressBar;
use kvern_runtime::Message;

use crate::outcome::{Result, harmless, print};
use crate::progress;

pub struct Screen {
    /// How reasoning looks on standard error, if that is a terminal.
    reasoning_style: Option<Style>,
    is_in_reasoning: bool,
    bar: Option<ProgressBar>,
    answer: Message,
}

impl Screen {
    pub fn new() -> Self {
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let style = if is_plain { Style::new() } else { Style::new().dimmed() };
        Self {
            reasoning_style: io::stderr().is_terminal().then_some(style),
            is_in_reasoning: false,
            bar: None,
            answer: Message::assistant(""),
        }
    }

    /// Shows how many of the prompt's new tokens have been computed, until the answer starts.
    pub fn prefill(&mut self, done: usize, total: usize) {
        self.bar
            .get_or_insert_with(|| progress::counting("Reading", total, "tokens"))
            .set_position(done as u64);
    }

    pub fn reasoning(&mut self, text: &str) {
        self.bar = None;
        self.answer.reasoning += text;
        if let Some(style) = self.reasoning_style {
            // Each piece resets the style, so that it never outlasts an answer that is interrupted.
            _ = write!(io::stderr(), "{style}{}{style:#}", harmless(text));
            self.is_in_reasoning = true;
        }
    }

    pub fn content(&mut self, text: &str) -> Result {
        self.bar = None;
        self.leave_reasoning("\n\n");
        self.answer.content += text;
        print(text)
    }

    /// Returns all that it was shown.
    pub fn finish(mut self) -> Result<Message> {
        self.bar = None;
        self.leave_reasoning("\n");
        if !self.answer.content.ends_with('\n') {
            print("\n")?;
        }
        Ok(self.answer)
    }

    /// Ends any line that was begun, for an answer that failed.
    pub fn abandon(self) -> Result {
        if self.answer == Message::assistant("") { Ok(()) } else { self.finish().map(drop) }
    }

    fn leave_reasoning(&mut self, gap: &str) {
        if std::mem::take(&mut self.is_in_reasoning) {
            _ = write!(io::stderr(), "{gap}");
        }
    }
}
