//! How a command ends: its result on standard output, or one message and an exit code.

use std::error::Error;
use std::io::{self, ErrorKind, Write};

use kvern_base::log;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a command stopped early.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The command line is wrong.
    Usage(String),
    /// The work could not be done.
    Failed(String),
    /// Whoever read the output has seen enough.
    OutputClosed,
}

impl<E: Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Failure {
    /// The message, for someone other than this command's user.
    pub fn into_message(self) -> String {
        match self {
            Self::Usage(message) | Self::Failed(message) => message,
            Self::OutputClosed => "the output was closed".into(),
        }
    }

    /// Shows the message and returns the exit code.
    pub fn report(&self) -> u8 {
        let (message, code) = match self {
            Self::Usage(message) => (message, 2),
            Self::Failed(message) => (message, 1),
            Self::OutputClosed => return 0,
        };
        log::error!("{message}");
        code
    }
}

/// Writes to standard output at once.
pub fn print(text: &str) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    })
}

/// Text that quotes a file, which must not be able to command the terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
