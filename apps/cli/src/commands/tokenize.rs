//! `kvern tokenize`: the tokens of a text.

use clap::Args;
use itertools::Itertools;
use kvern_text::{EncodeOptions, Tokenizer};

use crate::flags::{ModelFlags, TextFlags};
use crate::outcome::{Result, print};

const LINES_AT_ONCE: usize = 4096;

/// Show the tokens of a text, from -p, -f or standard input
#[derive(Args)]
#[command(after_help = "Example:\n  kvern tokenize model.gguf -p 'Hello, world' --ids")]
pub struct Tokenize {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Text")]
    text: TextFlags,
    /// Print only the ids, as a JSON list
    #[arg(long)]
    ids: bool,
    /// Leave out the BOS token that the model may want
    #[arg(long)]
    no_bos: bool,
    /// Read a control token's spelling as plain text
    #[arg(long)]
    no_parse_special: bool,
    /// End with the number of tokens
    #[arg(long)]
    show_count: bool,
}

impl Tokenize {
    pub fn run(&self) -> Result {
        let tokenizer = self.model.files()?.into_tokenizer()?;
        let text = self.text.read()?;
        let options = EncodeOptions { add_bos: !self.no_bos, parse_special: !self.no_parse_special };
        let ids = tokenizer.encode(&text, options);
        if self.ids {
            print(&format!("{ids:?}\n"))?;
        } else {
            for ids in ids.chunks(LINES_AT_ONCE) {
                print(&ids.iter().map(|&id| format!("{id:6} -> '{}'\n", visible(&tokenizer, id))).join(""))?;
            }
        }
        if self.show_count { print(&format!("Total number of tokens: {}\n", ids.len())) } else { Ok(()) }
    }
}

/// A token's text on one line, with escapes for control characters and for parts of characters.
fn visible(tokenizer: &Tokenizer, id: u32) -> String {
    let mut text = String::new();
    for chunk in tokenizer.token_bytes(id).utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
