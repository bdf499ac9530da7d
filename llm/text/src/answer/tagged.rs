//! Arguments between tags. A value does not show its type there, so the tool's schema gives it one.

use serde_json::Value as Json;

use super::arguments::{Step, as_json, escape};
use super::cursor::{Cursor, Scan, maybe};
use super::types::Types;
use super::{Spellings, Tags};

/// A value longer than this is no number or constant.
const MAX_SCALAR: usize = 64;

#[derive(Clone, Debug)]
pub struct Tagged {
    tags: Tags,
    endings: Spellings,
    schema: Json,
    is_first: bool,
    value: Option<Value>,
}

#[derive(Clone, Debug)]
enum Value {
    /// Its type is not known yet.
    Held(String, Types),
    Text,
    Json,
}

impl Tagged {
    pub fn open(tags: Tags, endings: Spellings, schema: &Json, at: Cursor) -> Scan<Self> {
        key_or_ending(tags, endings, at)?;
        Ok(Self { tags, endings, schema: schema.clone(), is_first: true, value: None })
    }

    pub fn step<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        let Some(value) = &mut self.value else {
            return if character.is_whitespace() { Ok(Step::More(after)) } else { self.between(at, json) };
        };
        if let Some(after) = end_of_value(self.tags, self.endings, at)? {
            value.end(json);
            self.value = None;
            return Ok(Step::More(after));
        }
        value.push(character, json);
        Ok(Step::More(after))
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
        let Some((key, after)) = next else {
            json.push_str(if self.is_first { "{}" } else { "}" });
            return Ok(Step::Done(at));
        };
        json.push(if std::mem::take(&mut self.is_first) { '{' } else { ',' });
        json.push_str(&format!("{}:", Json::from(key)));
        let types = Types::of_property(&self.schema, key);
        self.value = Some(if types.is_text_only() {
            open_string("", json)
        } else {
            Value::Held(String::new(), types)
        });
        Ok(Step::More(after))
    }
}

/// The next key and the start of its value, or nothing if the call ends at `at`.
fn key_or_ending<'a>(tags: Tags, endings: Spellings, at: Cursor<'a>) -> Scan<Option<(&'a str, Cursor<'a>)>> {
    let Some(at) = maybe(at.expect(tags.before_key))? else { return at.any(endings).map(|_| None) };
    let (key, at) = at.until(|next| tags.before_value.starts_with(next))?;
    let at = at.expect(tags.before_value)?;
    Ok(Some((key.trim(), if tags.before_value.ends_with('\n') { at.skip_line_end()? } else { at })))
}

/// A value may hold its own closing tag, as long as no key or ending follows that.
fn end_of_value<'a>(tags: Tags, endings: Spellings, at: Cursor<'a>) -> Scan<Option<Cursor<'a>>> {
    let at = if tags.after_value.starts_with('\n') { at.skip_line_end()? } else { at };
    if maybe(at.character())?.is_none_or(|(next, _)| next.is_whitespace()) {
        return Ok(None);
    }
    let Some(after) = maybe(at.expect(tags.after_value))? else { return Ok(None) };
    Ok((at.is_final || maybe(key_or_ending(tags, endings, after))?.is_some()).then_some(after))
}

fn open_string(text: &str, json: &mut String) -> Value {
    json.push('"');
    text.chars().for_each(|character| escape(character, json));
    Value::Text
}

impl Value {
    fn push(&mut self, character: char, json: &mut String) {
        match self {
            Self::Text => escape(character, json),
            Self::Json => json.push(character),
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
                    json.push_str(start);
                    *self = Self::Json;
                }
            }
        }
    }

    fn end(&self, json: &mut String) {
        match self {
            Self::Text => json.push('"'),
            Self::Json => {}
            Self::Held(text, types) => match as_json(text).filter(|value| types.suit(value)) {
                Some(value) => json.push_str(value),
                None => json.push_str(&Json::from(text.as_str()).to_string()),
            },
        }
    }
}
