//! The terminal chat and its commands.

use std::path::Path;

use itertools::Itertools;
use jiff::tz::TimeZone;
use kvern_base::log;
use kvern_runtime::{Image, Message, Role};

use super::conversation::Conversation;
use super::keyboard::Keyboard;
use super::respondent::{Reply, Respondent};
use super::saved::{self, Saved};
use crate::flags::SamplingFlags;
use crate::outcome::{Failure, Result, harmless, print};
use crate::{input, interrupt};

const HELP: &str = "\
/clear           start a new conversation
/regen           answer the last message again
/undo            take back the last message and its answer
/read FILE       add a file's text to the next message
/image FILE      add a picture to the next message
/system [TEXT]   show or change the instructions; \"\" removes them
/set [NAME N]    show or change the sampling, as in /set temp 0.2
/save [NAME]     save the conversation, now and after every turn
/list            list the saved conversations
/resume [NAME]   go on with one, by default the latest
/exit            quit, as Ctrl-D does
Ctrl-C stops an answer. A line that ends in \\ goes on in the next.";

/// How many of a resumed conversation's last messages are shown.
const RECALLED: usize = 4;

pub struct Chat {
    pub respondent: Box<dyn Respondent>,
    pub sampling: SamplingFlags,
    pub conversation: Conversation,
    /// Where it is kept up to date.
    pub saved: Option<Saved>,
    /// What goes with the next message.
    pub attachments: Vec<String>,
    pub images: Vec<Image>,
}

impl Chat {
    /// Answers `first`, unless it is empty, and then each message on standard input.
    pub fn run(&mut self, first: String, single_turn: bool, keeps_history: bool) -> Result {
        // The editor comes first, because making one replaces the handler of Ctrl-C.
        let mut keyboard = Keyboard::new(keeps_history)?;
        interrupt::defer()?;
        self.recall();
        log::info!("Type a message, or /help. Ctrl-D quits.");
        if !first.is_empty() {
            self.say(first)?;
        }
        while let Some(line) = keyboard.message()? {
            match command(&line) {
                None if single_turn => return self.say(line),
                None => self.say(line)?,
                Some(("exit" | "quit", _)) => break,
                Some(("regen", _)) => self.regenerate()?,
                Some((name, argument)) => _ = self.obey(name, argument).map_err(|failure| failure.report()),
            }
        }
        Ok(())
    }

    /// Answers one message. Unlike in a chat, a refusal is a failure.
    pub fn once(&mut self, text: String) -> Result {
        self.ask(text);
        match self.reply(&|| false)? {
            Reply::Answer(answer) => self.conversation.turns.push(answer),
            Reply::Refused(cause) => return Err(Failure::Failed(cause)),
        }
        self.write()
    }

    fn obey(&mut self, command: &str, argument: &str) -> Result {
        match command {
            "help" => print(&format!("{HELP}\n")),
            "clear" => self.clear(),
            "undo" => self.undo(),
            "read" => self.attach(argument),
            "image" => self.show(argument),
            "system" => self.instruct(argument),
            "set" => self.set(argument),
            "save" => self.save(argument),
            "list" => list(),
            "resume" => self.resume(argument),
            _ => Err(Failure::Usage(format!("there is no command /{command}; /help lists them"))),
        }
    }

    fn ask(&mut self, text: String) {
        let text = self.attachments.drain(..).chain([text]).join("\n\n");
        self.conversation.turns.push(Message::user(text).after_images(self.images.drain(..)));
    }

    fn say(&mut self, text: String) -> Result {
        self.ask(text);
        match self.answer()? {
            Some(answer) => self.conversation.turns.push(answer),
            None => drop(self.conversation.undo()),
        }
        _ = self.write().map_err(|failure| failure.report());
        Ok(())
    }

    fn regenerate(&mut self) -> Result {
        let Some(old) = self.conversation.turns.pop_if(|last| last.role == Role::Assistant) else {
            log::error!("there is no answer to replace yet");
            return Ok(());
        };
        let answer = self.answer()?;
        self.conversation.turns.push(answer.unwrap_or(old));
        _ = self.write().map_err(|failure| failure.report());
        Ok(())
    }

    /// The next turn, unless the prompt is refused or the answer is stopped before its content.
    fn answer(&mut self) -> Result<Option<Message>> {
        interrupt::take();
        let reply = self.reply(&interrupt::is_pending)?;
        let interrupted = interrupt::take();
        match reply {
            Reply::Answer(answer) => Ok((!interrupted || !answer.content.is_empty()).then_some(answer)),
            Reply::Refused(cause) => {
                log::error!("{cause}. The message was left out");
                Ok(None)
            }
        }
    }

    fn reply(&mut self, cancelled: &dyn Fn() -> bool) -> Result<Reply> {
        let dropped = self.conversation.fit(|kept| self.respondent.is_crowded_by(kept));
        let reply = self.respondent.answer(&self.conversation.kept(), &self.sampling, cancelled);
        if let (Some(dropped), Ok(Reply::Answer(_))) = (dropped, &reply) {
            log::warn!(
                "the context was nearly full, so the model no longer sees the first {dropped} messages"
            );
        }
        // With the same seed, /regen would repeat the answer.
        self.sampling.next_seed();
        reply
    }

    fn clear(&mut self) -> Result {
        self.conversation.clear();
        (self.saved, self.attachments, self.images) = (None, Vec::new(), Vec::new());
        log::info!("The conversation is cleared.");
        Ok(())
    }

    fn undo(&mut self) -> Result {
        let message =
            self.conversation.undo().ok_or(Failure::Failed("there is nothing to take back".into()))?;
        log::info!("Took back: {:.60}", harmless(message.content.lines().last().unwrap_or_default()));
        self.write()
    }

    fn attach(&mut self, path: &str) -> Result {
        self.attachments.push(input::as_prompt(&for_next_message("/read", path, input::read_file)?));
        Ok(())
    }

    fn show(&mut self, path: &str) -> Result {
        self.respondent.check_sight()?;
        self.images.push(for_next_message("/image", path, input::read_image)?);
        Ok(())
    }

    fn instruct(&mut self, text: &str) -> Result {
        let system = &mut self.conversation.system;
        if text.is_empty() {
            let text = system.as_ref().map_or("There are no instructions.", |system| &system.content);
            return print(&format!("{}\n", harmless(text)));
        }
        *system = (text != "\"\"").then(|| Message::system(text));
        log::info!("The instructions are {}.", if system.is_some() { "changed" } else { "removed" });
        self.write()
    }

    fn set(&mut self, argument: &str) -> Result {
        if !argument.is_empty() {
            let (name, value) = argument.split_once([' ', '=']).unwrap_or((argument, ""));
            self.sampling.set(name, value.trim())?;
        }
        let given = self.sampling.fields()?;
        let shown = given.iter().map(|(name, value)| format!("{name} {value}, ")).join("");
        log::info!(
            "Sampling: {shown}{}the model's defaults.",
            if given.is_empty() { "" } else { "and otherwise " }
        );
        Ok(())
    }

    fn save(&mut self, name: &str) -> Result {
        let messages = self.conversation.whole();
        // If the write fails, the chat keeps the file that it had.
        let mut saved = match &self.saved {
            Some(saved) if name.is_empty() || name == saved.name => saved.clone(),
            _ => Saved::new(name, &messages)?,
        };
        saved.write(&messages)?;
        log::info!("Saved as {}, which stays up to date.", saved.name);
        self.saved = Some(saved);
        Ok(())
    }

    /// Brings the file up to date, if there is one.
    fn write(&mut self) -> Result {
        let Some(saved) = &mut self.saved else { return Ok(()) };
        let name = saved.name.clone();
        saved.write(&self.conversation.whole())?;
        if saved.name != name {
            log::warn!("another chat has changed {name}, so this one is now saved as {}", saved.name);
        }
        Ok(())
    }

    fn resume(&mut self, name: &str) -> Result {
        let (saved, messages) = Saved::open(name)?;
        if self.saved.is_none() && !self.conversation.turns.is_empty() {
            return Err(Failure::Failed("this conversation would be lost: /save or /clear it first".into()));
        }
        (self.saved, self.conversation) = (Some(saved), Conversation::new(messages));
        self.recall();
        Ok(())
    }

    /// Shows where a resumed conversation left off.
    fn recall(&self) {
        let Some(saved) = &self.saved else { return };
        let turns = &self.conversation.turns;
        log::info!("Resumed {}, with {} messages.", saved.name, turns.len());
        for turn in &turns[turns.len().saturating_sub(RECALLED)..] {
            log::info!("{}{}", if turn.role == Role::User { ">> " } else { "" }, harmless(&turn.content));
        }
    }
}

fn list() -> Result {
    let saved = saved::list()?;
    if saved.is_empty() {
        log::info!("No conversation is saved yet.");
    }
    saved.into_iter().try_for_each(|(name, time)| {
        let time = time.to_zoned_datetime(TimeZone::system());
        print(&format!("{} {:02}:{:02}  {}\n", time.date(), time.hour(), time.minute(), harmless(&name)))
    })
}

/// The name and argument of a command. A line such as `/usr/bin holds what?` is none.
fn command(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, argument) = line.split_once(' ').unwrap_or((line, ""));
    let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_lowercase());
    is_name.then_some((name, argument.trim()))
}

/// Reads the file that a command names, and says how that went.
fn for_next_message<T>(command: &str, path: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    // A terminal quotes the path of a file that is dropped on it.
    let path = path.trim_matches(['\'', '"']);
    if matches!(path, "" | "-") {
        return Err(Failure::Usage(format!("{command} needs the path of a file")));
    }
    let contents = read(Path::new(path))?;
    log::info!("{path} will go with the next message.");
    Ok(contents)
}
