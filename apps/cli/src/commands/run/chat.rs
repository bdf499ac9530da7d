//! The terminal chat.

use std::io::{self, IsTerminal};
use std::path::Path;

use kvern_base::log;
use kvern_runtime::{Image, Message, Role};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::session::ChatSession;
use crate::outcome::{Failure, Result, print};
use crate::{input, interrupt};

const HELP: &str = "\
/clear       start a new conversation
/regen       answer the last message again
/read FILE   add a file's text to the next message
/image FILE  add a picture to the next message
/exit        quit, as Ctrl-D does
Ctrl-C stops an answer. A line that ends in \\ goes on in the next.";

/// Answers `first`, unless it is empty, and then each message on standard input. `images` go with the first answered.
pub fn chat(
    session: &mut ChatSession,
    system: Option<Message>,
    first: String,
    images: Vec<Image>,
    single_turn: bool,
) -> Result {
    // The editor comes first, because making one replaces the handler of Ctrl-C.
    let mut keyboard = Keyboard::new()?;
    interrupt::defer()?;
    let mut chat = Chat { session, messages: Vec::from_iter(system), attachments: Vec::new(), images };
    log::info!("Type a message, or /help. Ctrl-D quits.");
    if !first.is_empty() {
        chat.say(first)?;
    }
    while let Some(line) = keyboard.message()? {
        match command(&line) {
            None if single_turn => return chat.say(line),
            None => chat.say(line)?,
            Some(("exit" | "quit", _)) => break,
            Some(("help", _)) => print(&format!("{HELP}\n"))?,
            Some(("clear", _)) => chat.clear(),
            Some(("regen", _)) => chat.regenerate()?,
            Some(("read", path)) => chat.attach(path),
            Some(("image", path)) => chat.show(path),
            Some((name, _)) => log::error!("there is no command /{name}; /help lists them"),
        }
    }
    Ok(())
}

/// The name and argument of a command. A line such as `/usr/bin holds what?` is none.
fn command(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, argument) = line.split_once(' ').unwrap_or((line, ""));
    let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_lowercase());
    is_name.then_some((name, argument.trim()))
}

struct Chat<'s> {
    session: &'s mut ChatSession,
    /// Any instructions, then pairs of a message and its answer.
    messages: Vec<Message>,
    attachments: Vec<String>,
    images: Vec<Image>,
}

impl Chat<'_> {
    fn say(&mut self, text: String) -> Result {
        let parts: Vec<String> = self.attachments.drain(..).chain([text]).collect();
        self.messages.push(Message::user(parts.join("\n\n")).after_images(self.images.drain(..)));
        match self.answer()? {
            Some(answer) => self.messages.push(answer),
            None => drop(self.messages.pop()),
        }
        Ok(())
    }

    fn regenerate(&mut self) -> Result {
        let Some(old) = self.messages.pop_if(|last| last.role == Role::Assistant) else {
            log::error!("there is no answer to replace yet");
            return Ok(());
        };
        let answer = self.answer()?;
        self.messages.push(answer.unwrap_or(old));
        Ok(())
    }

    /// The next turn, unless the prompt is refused or the answer is stopped before its content.
    fn answer(&mut self) -> Result<Option<Message>> {
        let prepared = match self.session.prepare(&self.messages) {
            Err(Failure::Failed(cause)) => {
                log::error!("{cause}. The message was left out; /clear starts afresh");
                return Ok(None);
            }
            prepared => prepared?,
        };
        interrupt::take();
        let answer = self.session.answer(prepared, interrupt::is_pending)?;
        let interrupted = interrupt::take();
        Ok((!interrupted || !answer.content.is_empty()).then_some(answer))
    }

    fn clear(&mut self) {
        self.messages.retain(|message| message.role == Role::System);
        self.attachments.clear();
        self.images.clear();
        log::info!("The conversation is cleared.");
    }

    fn attach(&mut self, path: &str) {
        let text = for_next_message("/read", path, input::read_file);
        self.attachments.extend(text.map(|text| input::as_prompt(&text)));
    }

    fn show(&mut self, path: &str) {
        let read = |path: &Path| self.session.check_sight().and_then(|()| input::read_image(path));
        self.images.extend(for_next_message("/image", path, read));
    }
}

/// Reads the file that a command names, and says how that went.
fn for_next_message<T>(command: &str, path: &str, read: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
    // A terminal quotes the path of a file that is dropped on it.
    let path = path.trim_matches(['\'', '"']);
    if matches!(path, "" | "-") {
        log::error!("{command} needs the path of a file");
        return None;
    }
    let contents = read(Path::new(path)).map_err(|failure| failure.report()).ok()?;
    log::info!("{path} will go with the next message.");
    Some(contents)
}

/// Standard input, with line editing and history if it is a terminal.
struct Keyboard {
    editor: DefaultEditor,
    on_terminal: bool,
}

impl Keyboard {
    fn new() -> Result<Self> {
        let on_terminal = io::stdin().is_terminal();
        // Editing on the terminal itself keeps prompts out of redirected output.
        let behavior = if on_terminal { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().auto_add_history(true).behavior(behavior).build();
        Ok(Self { editor: DefaultEditor::with_config(config)?, on_terminal })
    }

    /// The next message that is not blank, or `None` at the end of input.
    fn message(&mut self) -> Result<Option<String>> {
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
            if let Some(start) = message.strip_suffix('\\') {
                message = format!("{start}\n");
            } else if message.trim().is_empty() {
                message.clear();
            } else {
                return Ok(Some(message));
            }
        }
    }
}
