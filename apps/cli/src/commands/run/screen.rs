//! Shows an answer: its content on standard output, and its reasoning dimmed on a terminal.

use std::env;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::Style;

use crate::outcome::{Result, harmless, print};

pub struct Screen {
    /// How reasoning looks on standard error, if that is a terminal.
    reasoning_style: Option<Style>,
    is_in_reasoning: bool,
    ends_line: bool,
}

impl Screen {
    pub fn new() -> Self {
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let style = if is_plain { Style::new() } else { Style::new().dimmed() };
        Self {
            reasoning_style: io::stderr().is_terminal().then_some(style),
            is_in_reasoning: false,
            ends_line: false,
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        if let Some(style) = self.reasoning_style {
            // Each piece resets the style, so that it never outlasts an answer that is interrupted.
            _ = write!(io::stderr(), "{style}{}{style:#}", harmless(text));
            self.is_in_reasoning = true;
        }
    }

    pub fn content(&mut self, text: &str) -> Result {
        self.leave_reasoning("\n\n");
        self.ends_line = text.ends_with('\n');
        print(text)
    }

    pub fn finish(mut self) -> Result {
        self.leave_reasoning("\n");
        if self.ends_line { Ok(()) } else { print("\n") }
    }

    fn leave_reasoning(&mut self, gap: &str) {
        if std::mem::take(&mut self.is_in_reasoning) {
            _ = write!(io::stderr(), "{gap}");
        }
    }
}
