//! Arguments between tags. A value does not show its type there, so the tool's schema gives it one.

use serde_json::Value as Json;

use super::arguments::Step;
use super::cursor::{Cursor, Miss, Scan, maybe};
use super::json::escape;
use super::python::{ToJson, as_json};
use super::types::Types;
use super::{Spellings, Tags};

/// A value longer than this is no number or constant.
const MAX_SCALAR: usize = 64;

/// Finds what may follow a call: the end of the answer, or a call to an offered tool.
pub type Sequel<'a> = &'a dyn Fn(Cursor) -> Scan<()>;

#[derive(Clone, Debug)]
pub struct Tagged {
    tags: Tags,
    endings: Spellings,
    schema: Json,
    is_first: bool,
    value: Option<Value>,
    value_is_empty: bool,
}

#[derive(Clone, Debug)]
enum Value {
    /// Its type is not known yet.
    Held(String, Types),
    Text,
    /// A long list or object.
    Container(ToJson),
}

/// The tag that opens an argument.
struct Key<'a> {
    name: &'a str,
    /// Whether the value is a string, if the tag says.
    is_text: Option<bool>,
    /// The start of the value.
    after: Cursor<'a>,
}

impl Tagged {
    pub fn open(tags: Tags, endings: Spellings, schema: &Json, at: Cursor) -> Scan<Self> {
        key_or_ending(tags, endings, at)?;
        Ok(Self { tags, endings, schema: schema.clone(), is_first: true, value: None, value_is_empty: true })
    }

    pub fn step<'a>(&mut self, at: Cursor<'a>, sequel: Sequel, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        if let Some(value) = &self.value
            && let Some(after) = maybe(self.end_of_value(value, at, sequel))?
        {
            value.end(json);
            (self.value, self.value_is_empty) = (None, true);
            return Ok(Step::More(after));
        }
        match &mut self.value {
            Some(value) => {
                value.push(character, json);
                self.value_is_empty = false;
            }
            None if character.is_whitespace() => {}
            None => return self.between(at, json),
        }
        Ok(Step::More(after))
    }

    /// A value may hold its own closing tag. It ends where the whole delimiter stands, with a key or an ending
    /// after it. A model may slip, and write less: then what follows must leave no doubt.
    fn end_of_value<'a>(&self, value: &Value, at: Cursor<'a>, sequel: Sequel) -> Scan<Cursor<'a>> {
        let Tags { after_value, closing, .. } = self.tags;
        let has_own_line = after_value.starts_with('\n');
        let tag = if has_own_line { at.skip_line_end()? } else { at };
        if tag.character()?.0.is_whitespace() {
            return Err(Miss::No);
        }
        let Some(after) = maybe(tag.expect(after_value))? else {
            return tag.expect(closing).and_then(sequel).map(|()| tag);
        };
        if maybe(after.end())?.is_some() {
            return Ok(after);
        }
        let starts_line = tag.taken > at.taken || self.value_is_empty;
        let is_whole = !has_own_line || value.is_scalar() || (starts_line && after.character()?.0 == '\n');
        match key_or_ending(self.tags, self.endings, after)? {
            _ if is_whole => Ok(after),
            Some(Key { name: key, .. }) => self.schema["properties"].get(key).map(|_| after).ok_or(Miss::No),
            None => after.any(self.endings).and_then(sequel).map(|()| after),
        }
    }

    pub fn cut_short(&mut self, json: &mut String) {
        if let Some(Value::Held(text, _)) = self.value.take() {
            open_string(&text, json);
        }
    }

    fn between<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let Some(next) = maybe(key_or_ending(self.tags, self.endings, at))? else {
            return Ok(Step::Done(at));
        };
        let Some(Key { name: key, is_text, after }) = next else {
            json.push_str(if self.is_first { "{}" } else { "}" });
            return Ok(Step::Done(at));
        };
        json.push(if std::mem::take(&mut self.is_first) { '{' } else { ',' });
        json.push_str(&format!("{}:", Json::from(key)));
        let types = Types::of_property(&self.schema, key);
        self.value = Some(match is_text {
            Some(true) if types.allow("string") => open_string("", json),
            _ if types.is_text_only() => open_string("", json),
            Some(false) => Value::Held(String::new(), Types::json()),
            _ => Value::Held(String::new(), types),
        });
        Ok(Step::More(after))
    }
}

/// The next key, or nothing if the call ends at `at`.
fn key_or_ending<'a>(tags: Tags, endings: Spellings, at: Cursor<'a>) -> Scan<Option<Key<'a>>> {
    let Some(at) = maybe(at.expect(tags.before_key))? else { return at.any(endings).map(|_| None) };
    let (key, at) = at.until(|next| tags.before_value.starts_with(next))?;
    let (at, is_text) = match maybe(at.expect(tags.before_value))? {
        Some(at) => (at, (tags.before_value != tags.before_json).then_some(true)),
        None => (at.expect(tags.before_json)?, Some(false)),
    };
    let after = if tags.before_value.ends_with('\n') { at.skip_line_end()? } else { at };
    Ok(Some(Key { name: key.trim(), is_text, after }))
}

fn open_string(text: &str, json: &mut String) -> Value {
    json.push('"');
    text.chars().for_each(|character| escape(character, json));
    Value::Text
}

impl Value {
    /// Whether it is a whole number or constant, which no text continues.
    fn is_scalar(&self) -> bool {
        matches!(self, Self::Held(text, _) if text.len() <= MAX_SCALAR && as_json(text).is_some())
    }

    fn push(&mut self, character: char, json: &mut String) {
        match self {
            Self::Text => escape(character, json),
            Self::Container(converter) => converter.push(character, json),
            Self::Held(text, types) => {
                let was_short = text.len() <= MAX_SCALAR;
                text.push(character);
                if !was_short || text.len() <= MAX_SCALAR {
                    return;
                }
                let start = text.trim_start();
                if !(start.starts_with(['{', '[']) && types.suit(start)) {
                    *self = open_string(text, json);
                } else if !types.allow("string") {
                    let mut converter = ToJson::default();
                    start.chars().for_each(|character| converter.push(character, json));
                    *self = Self::Container(converter);
                }
            }
        }
    }

    fn end(&self, json: &mut String) {
        match self {
            Self::Text => json.push('"'),
            Self::Container(converter) => converter.clone().finish(json),
            Self::Held(text, types) => match as_json(text).filter(|value| types.suit(value)) {
                Some(value) => json.push_str(&value),
                None => json.push_str(&Json::from(text.as_str()).to_string()),
            },
        }
    }
}
