//! The conversations that were saved: a JSON file each, which only its owner can read.

use std::cmp::Reverse;
use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use jiff::Timestamp;
use kvern_runtime::{Image, Message, Role};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::input;
use crate::outcome::{Failure, Result};

const VERSION: u32 = 1;
const FOLDER: &str = "conversations";
const MAX_NAME_CHARACTERS: usize = 60;

#[derive(Deserialize, Serialize)]
struct Record {
    version: u32,
    messages: Vec<Turn>,
}

#[derive(Deserialize, Serialize)]
struct Turn {
    role: Speaker,
    content: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reasoning: String,
    /// Their files, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Speaker {
    System,
    User,
    Assistant,
}

/// The file of a conversation that is under way.
#[derive(Clone)]
pub struct Saved {
    pub name: String,
    /// Of the bytes that this chat last read or wrote.
    hash: Option<blake3::Hash>,
}

impl Saved {
    /// With no name given, it is called after its first message.
    pub fn new(name: &str, messages: &[Message]) -> Result<Self> {
        let name = if name.is_empty() { default_name(messages) } else { name.to_owned() };
        path_of(&name).map(|_| Self { name, hash: None })
    }

    /// With no name given, the latest.
    pub fn open(name: &str) -> Result<(Self, Vec<Message>)> {
        let name = match name {
            "" => {
                list()?.into_iter().next().ok_or(Failure::Failed("no conversation has been saved".into()))?.0
            }
            name => name.into(),
        };
        let path = path_of(&name)?;
        if !path.exists() {
            return Err(Failure::Failed(format!(
                "no conversation is saved as {name}; /list shows those that are"
            )));
        }
        let text = input::read_file(&path)?;
        let messages = parse(&text)
            .map_err(|cause| Failure::Failed(format!("{}: {}", path.display(), cause.into_message())))?;
        Ok((Self { name, hash: hash_of(&path) }, messages))
    }

    /// Never replaces what this chat has not seen. If its name is taken, it gets another.
    pub fn write(&mut self, messages: &[Message]) -> Result {
        let folder = private_folder(FOLDER)?;
        let stem = self.name.chars().take(MAX_NAME_CHARACTERS - 4).collect::<String>();
        let mut number = 1;
        while hash_of(&path_of(&self.name)?).is_some_and(|found| Some(found) != self.hash) {
            number += 1;
            self.name = format!("{stem}-{number}");
        }
        let bytes = serde_json::to_vec_pretty(&Record {
            version: VERSION,
            messages: messages.iter().map(turn).collect(),
        })?;
        let path = path_of(&self.name)?;
        let replace = || -> io::Result<()> {
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        replace().map_err(|error| Failure::Failed(format!("cannot write {}: {error}", path.display())))?;
        self.hash = Some(blake3::hash(&bytes));
        Ok(())
    }
}

/// The name of each and when it was saved, latest first.
pub fn list() -> Result<Vec<(String, Timestamp)>> {
    let entries = fs::read_dir(data_folder()?.join(FOLDER)).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| {
        let name = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
        Some((name, entry.metadata().ok()?.modified().ok()?.try_into().ok()?))
    });
    Ok(described.sorted_by_key(|&(_, time)| Reverse(time)).collect())
}

/// Makes a folder within kvern's own, if it is not there.
pub fn private_folder(name: &str) -> Result<PathBuf> {
    let (folder, mut builder) = (data_folder()?.join(name), DirBuilder::new());
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let made = builder.recursive(true).create(&folder);
    made.map_err(|error| Failure::Failed(format!("cannot make {}: {error}", folder.display())))?;
    Ok(folder)
}

fn data_folder() -> Result<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(env::home_dir()?.join(".local").join("share")));
    Ok(base.ok_or(Failure::Failed("there is no home folder; set XDG_DATA_HOME".into()))?.join("kvern"))
}

/// The first words of the first message.
fn default_name(messages: &[Message]) -> String {
    let opening =
        messages.iter().find(|message| message.role == Role::User).map_or("", |first| &first.content);
    let words = opening.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let joined = words.take(5).join("-").to_lowercase();
    // In lower case, İ has a combining dot, which no name may hold.
    let letters = joined.chars().filter(|&letter| letter.is_alphanumeric() || letter == '-');
    let name: String = letters.take(MAX_NAME_CHARACTERS / 2).collect();
    if name.is_empty() { "chat".into() } else { name }
}

fn path_of(name: &str) -> Result<PathBuf> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || " -_.".contains(letter));
    if !is_plain || name.starts_with('.') || name.chars().count() > MAX_NAME_CHARACTERS {
        return Err(Failure::Usage(format!(
            "a conversation's name has up to {MAX_NAME_CHARACTERS} letters, digits, spaces, dashes and dots"
        )));
    }
    Ok(data_folder()?.join(FOLDER).join(format!("{name}.json")))
}

fn hash_of(path: &Path) -> Option<blake3::Hash> {
    fs::read(path).ok().map(|bytes| blake3::hash(&bytes))
}

fn turn(message: &Message) -> Turn {
    let role = match message.role {
        Role::User => Speaker::User,
        Role::Assistant => Speaker::Assistant,
        _ => Speaker::System,
    };
    let images = message.images.iter().map(|(_, image)| BASE64_STANDARD.encode(image.bytes())).collect();
    Turn { role, content: message.content.clone(), reasoning: message.reasoning.clone(), images }
}

fn parse(text: &str) -> Result<Vec<Message>> {
    if text.trim().is_empty() {
        return Err(Failure::Failed("the file is empty".into()));
    }
    let record: serde_json::Value = serde_json::from_str(text)?;
    if record["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
        return Err(Failure::Failed("a later kvern saved it, and this one cannot read it".into()));
    }
    let message = |Turn { role, content, reasoning, images }| {
        let role = match role {
            Speaker::System => Role::System,
            Speaker::User => Role::User,
            Speaker::Assistant => Role::Assistant,
        };
        let images = images.iter().map(|data| Ok(Image::new(BASE64_STANDARD.decode(data)?)?));
        Ok(Message { reasoning, ..Message::new(role, content) }
            .after_images(images.collect::<Result<Vec<_>>>()?))
    };
    serde_json::from_value::<Record>(record)?.messages.into_iter().map(message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_first_message_gives_a_plain_name() {
        let names = ["İzmir nerede?", "?!"].map(|text| default_name(&[Message::user(text)]));
        assert_eq!(names, ["izmir-nerede", "chat"]);
    }
}
