//! Carries text through a template so that none of it can be read as a control token.
//!
//! On the way in, each spelling of a control token gives way to its id between two markers. The control
//! tokens in the rendered prompt are then the template's own, and the text between them is restored.

use std::borrow::Cow;

use minijinja::Value;
use serde_json::Value as Json;

use crate::Tokenizer;

// Unicode keeps these noncharacters for internal use. An empty pair stands for `OPEN` itself.
const OPEN: char = '\u{FDD0}';
const CLOSE: char = '\u{FDD1}';
const BOOKMARK: &str = "\u{FDD0}@";

pub fn is_marker(character: char) -> bool {
    character == OPEN || character == CLOSE
}

/// `value` for a template, with every string in it shielded.
pub fn hide(tokenizer: &Tokenizer, value: &Json) -> Value {
    match value {
        Json::String(text) => hide_text(tokenizer, text).into(),
        Json::Array(items) => items.iter().map(|item| hide(tokenizer, item)).collect(),
        Json::Object(fields) => Value::from_pairs(
            fields.iter().map(|(key, item)| (hide_text(tokenizer, key), hide(tokenizer, item))),
        ),
        scalar => minijinja::value::Serde(scalar).into(),
    }
}

pub fn hide_text(tokenizer: &Tokenizer, text: &str) -> String {
    let mut hidden = String::with_capacity(text.len());
    for (plain, token) in tokenizer.split_at_controls(text) {
        hidden += &plain.replace(OPEN, &format!("{OPEN}{CLOSE}"));
        hidden.extend(token.map(|id| format!("{OPEN}{id}{CLOSE}")));
    }
    hidden
}

/// A mark that no shielded text holds.
pub fn bookmark(index: usize) -> String {
    format!("{BOOKMARK}{index}{CLOSE}")
}

/// Each stretch of `text` with the index of the bookmark that follows it.
pub fn split_at_bookmarks(text: &str) -> impl Iterator<Item = (&str, Option<usize>)> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((before, marked)) = text.split_once(BOOKMARK) else { return Some((text, None)) };
        let (index, after) = marked.split_once(CLOSE).unwrap_or(("", marked));
        rest = Some(after);
        Some((before, index.parse().ok()))
    })
}

/// Undoes [`hide`] in a stretch of the rendered prompt.
pub fn restore<'a>(tokenizer: &Tokenizer, text: &'a str) -> Cow<'a, str> {
    let mut pieces = text.split(OPEN);
    let mut restored = Cow::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (id, rest) = piece.split_once(CLOSE).unwrap_or(("", piece));
        match id.parse().ok().and_then(|id| tokenizer.spelling(id)) {
            Some(spelling) => restored.to_mut().push_str(spelling),
            None => restored.to_mut().extend([OPEN].into_iter().chain(id.chars())),
        }
        restored.to_mut().push_str(rest);
    }
    restored
}
