//! The flags that supply text.

use std::path::PathBuf;

use clap::Args;

use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct TextFlags {
    /// The text, in which \n, \t, \\ and the like are escapes
    #[arg(short, long, value_name = "TEXT")]
    pub prompt: Option<String>,
    /// A file of text, in UTF-8 or UTF-16; - is standard input
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Keep backslashes in flags as they are
    #[arg(long, overrides_with = "escape")]
    no_escape: bool,
    #[arg(short, long, hide = true)]
    escape: bool,
}

impl TextFlags {
    /// The text of -p, of -f or else of standard input.
    pub fn read(&self) -> Result<String> {
        match (&self.prompt, &self.file) {
            (Some(_), Some(_)) => Err(Failure::Usage("give the text with -p or with -f, not both".into())),
            (Some(text), None) => self.literal(text),
            (None, Some(path)) => input::read_file(path),
            (None, None) => {
                input::await_stdin("waiting for text on standard input");
                input::read_stdin()
            }
        }
    }

    /// The text that a flag's value stands for.
    pub fn literal(&self, value: &str) -> Result<String> {
        if self.no_escape { Ok(value.to_owned()) } else { input::unescape(value) }
    }
}
