//! Standard input, with line editing and a lasting history if it is a terminal.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use kvern_base::log;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::saved;
use crate::outcome::{Failure, Result};

const HISTORY_LINES: usize = 1000;

pub struct Keyboard {
    editor: DefaultEditor,
    on_terminal: bool,
    history: Option<PathBuf>,
}

impl Keyboard {
    pub fn new(keeps_history: bool) -> Result<Self> {
        let on_terminal = io::stdin().is_terminal();
        // Editing on the terminal itself keeps prompts out of redirected output.
        let behavior = if on_terminal { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().auto_add_history(true).history_ignore_space(true).behavior(behavior);
        let mut editor = DefaultEditor::with_config(config.max_history_size(HISTORY_LINES)?.build())?;
        let folder = (on_terminal && keeps_history).then(|| saved::private_folder("").ok()).flatten();
        let history = folder.map(|folder| folder.join("history"));
        if let Some(path) = &history {
            // At first there is none.
            _ = editor.load_history(path);
        }
        Ok(Self { editor, on_terminal, history })
    }

    /// The next message that is not blank, or `None` at the end of input.
    pub fn message(&mut self) -> Result<Option<String>> {
        let mut message = String::new();
        loop {
            let prompt = match (self.on_terminal, message.is_empty()) {
                (false, _) => "",
                (true, true) => "> ",
                (true, false) => ". ",
            };
            match self.editor.readline(prompt) {
                Ok(line) => message += &line,
                Err(ReadlineError::Interrupted) => {
                    message.clear();
                    log::info!("Ctrl-D or /exit quits.");
                }
                Err(ReadlineError::Eof) => return Ok(Some(message).filter(|message| !message.is_empty())),
                Err(error) => return Err(Failure::Failed(format!("cannot read standard input: {error}"))),
            }
            self.write_history();
            if let Some(start) = message.strip_suffix('\\') {
                message = format!("{start}\n");
            } else if message.trim().is_empty() {
                message.clear();
            } else {
                return Ok(Some(message));
            }
        }
    }

    /// It appends under a lock, so chats that run at once lose none of each other's lines.
    fn write_history(&mut self) {
        if let Some(path) = &self.history
            && let Err(error) = self.editor.append_history(path)
        {
            log::warn!("cannot keep the history in {}: {error}", path.display());
            self.history = None;
        }
    }
}
