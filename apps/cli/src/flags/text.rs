//! The flags that supply text.

use std::path::PathBuf;

use clap::Args;

use crate::input;
use crate::outcome::Result;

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
    /// The text that a flag's value stands for.
    pub fn literal(&self, value: &str) -> Result<String> {
        if self.no_escape { Ok(value.to_owned()) } else { input::unescape(value) }
    }
}
