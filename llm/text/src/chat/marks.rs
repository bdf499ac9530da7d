//! The marks in a prompt that is being rendered. They tell the template's control tokens from text.
//!
//! Only a token mark becomes a control token. A spelling never does, however it came about. Marks are made of
//! characters that Unicode leaves to programs, and those are escaped in the text of a request.

use std::ops::Range;

use crate::Tokenizer;

/// These two surround an escape: a control token's id, or `#` and a character's number.
const OPEN: char = '\u{FDD0}';
const CLOSE: char = '\u{FDD1}';
const BOOKMARK: &str = "\u{FDD0}@";

/// A token mark is a character from each of these, which hold the two halves of its id.
const HIGH: Range<u32> = 0xF_E000..0xF_E800;
const LOW: Range<u32> = 0xF_E800..0xF_F000;
const LOW_BITS: u32 = 11;

/// A masked character is moved up by this much.
const MASKED: u32 = 0x10_0000;

pub fn is_reserved(character: char) -> bool {
    let number = u32::from(character);
    character == OPEN || character == CLOSE || (HIGH.start..LOW.end).contains(&number) || number >= MASKED
}

/// The mark of a control token.
pub fn token(id: u32) -> String {
    let halves = [HIGH.start + (id >> LOW_BITS), LOW.start + id % (1 << LOW_BITS)];
    halves.into_iter().filter_map(char::from_u32).collect()
}

/// Text of the template's own, with a mark for each control token that it spells and that `counts`.
pub fn own_where(tokenizer: &Tokenizer, text: &str, counts: impl Fn(u32) -> bool) -> String {
    let mut marked = String::with_capacity(text.len());
    for (plain, id) in tokenizer.split_at_controls(text) {
        marked += plain;
        match id {
            Some(id) if counts(id) => marked += &token(id),
            Some(id) => marked += tokenizer.spelling(id).unwrap_or_default(),
            None => {}
        }
    }
    marked
}

pub fn own(tokenizer: &Tokenizer, text: &str) -> String {
    own_where(tokenizer, text, |_| true)
}

/// Stands for a control token's spelling, as text.
pub fn escaped_spelling(id: u32) -> String {
    format!("{OPEN}{id}{CLOSE}")
}

pub fn escaped(character: char) -> String {
    format!("{OPEN}#{}{CLOSE}", u32::from(character))
}

/// Stands for a character, but spells nothing. Where it can, it keeps the length of the text.
pub fn masked(character: char) -> String {
    char::from_u32(MASKED + u32::from(character)).map_or_else(|| escaped(character), String::from)
}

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

/// Each stretch of a prompt as plain text, with the control token that follows it.
pub fn split_at_tokens<'a>(
    tokenizer: &'a Tokenizer,
    prompt: &'a str,
) -> impl Iterator<Item = (String, Option<u32>)> {
    prompt.split_inclusive(is_in(LOW)).map(|stretch| {
        let mut characters = stretch.chars();
        let low = characters.next_back().filter(|&last| is_in(LOW)(last));
        let high = characters.next_back().filter(|&last| is_in(HIGH)(last));
        let id = high
            .zip(low)
            .map(|(high, low)| ((u32::from(high) - HIGH.start) << LOW_BITS) + (u32::from(low) - LOW.start));
        match id.filter(|&id| tokenizer.spelling(id).is_some()) {
            Some(id) => (restore(tokenizer, characters.as_str()), Some(id)),
            None => (restore(tokenizer, stretch), None),
        }
    })
}

/// A prompt as plain text, with its control tokens spelled out.
pub fn spelled_out(tokenizer: &Tokenizer, prompt: &str) -> String {
    let spelling = |id: Option<u32>| id.and_then(|id| tokenizer.spelling(id)).unwrap_or_default();
    split_at_tokens(tokenizer, prompt).map(|(text, id)| text + spelling(id)).collect()
}

/// The last place up to `at` that is inside no character and no token mark.
pub fn floor_boundary(prompt: &str, at: usize) -> usize {
    prompt[..prompt.floor_char_boundary(at)].trim_end_matches(is_in(HIGH)).len()
}

fn is_in(range: Range<u32>) -> impl Fn(char) -> bool {
    move |character| range.contains(&character.into())
}

/// Undoes masks and escapes.
fn restore(tokenizer: &Tokenizer, text: &str) -> String {
    let unmask = |character| u32::from(character).checked_sub(MASKED).and_then(char::from_u32);
    let text: String = text.chars().map(|character| unmask(character).unwrap_or(character)).collect();
    let mut pieces = text.split(OPEN);
    let mut restored = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (escape, rest) = piece.split_once(CLOSE).unwrap_or(("", piece));
        match escape.strip_prefix('#') {
            Some(number) => restored.extend(number.parse().ok().and_then(char::from_u32)),
            None => restored.extend(escape.parse().ok().and_then(|id| tokenizer.spelling(id))),
        }
        restored += rest;
    }
    restored
}
