//! Rules out what JSON's grammar cannot: a number with more digits than its type holds, and a repeated key.

use std::num::IntErrorKind::{NegOverflow, PosOverflow};

/// The significant digits that tell any two doubles apart.
const MAX_SIGNIFICANT: usize = 17;
/// The most digits in a fraction, with its leading zeros, and in an exponent.
const MAX_FRACTION: usize = 32;
const MAX_EXPONENT: usize = 3;

/// Follows the text of an answer, of which some parts are JSON.
#[derive(Clone, Default)]
pub(crate) struct Runaway {
    text: Vec<u8>,
    /// The number that the text ends in, if it may end here.
    number: Option<String>,
    /// Each way to finish the key that the text ends in, with its quote, that would repeat an earlier key.
    repeats: Vec<Vec<u8>>,
}

impl Runaway {
    /// Adds text. `allows` says whether the grammar takes some text next, which tells JSON from prose and strings.
    pub fn push(&mut self, bytes: &[u8], is_complete: bool, mut allows: impl FnMut(&[u8]) -> bool) {
        self.text.extend(bytes);
        self.number = trailing_number(&self.text).filter(|_| {
            !allows(b"\"") && !allows(b"z") && (is_complete || b",}]\n".chunks(1).any(&mut allows))
        });
        self.repeats = repeats(&self.text);
        // JSON never holds a control character.
        if !self.repeats.is_empty() && allows(b"\x01") {
            self.repeats.clear();
        }
    }

    pub fn forbids_any(&self) -> bool {
        self.number.is_some() || !self.repeats.is_empty()
    }

    pub fn forbids(&self, token: &[u8]) -> bool {
        let more = &token[..token.iter().take_while(|byte| is_of_number(byte)).count()];
        let overflows = |number: &String| !fits(&format!("{number}{}", String::from_utf8_lossy(more)));
        !more.is_empty() && self.number.as_ref().is_some_and(overflows)
            || self.repeats.iter().any(|rest| token.starts_with(rest))
    }

    /// Forbids nothing until the next text.
    pub fn lift(&mut self) {
        self.number = None;
        self.repeats.clear();
    }
}

fn is_of_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"+-.eE".contains(byte)
}

fn trailing_number(text: &[u8]) -> Option<String> {
    let number = text.rsplit(|byte| !is_of_number(byte)).next()?;
    number.last()?.is_ascii_digit().then(|| String::from_utf8_lossy(number).into())
}

/// Whether a number, or the start of one, is within a 64-bit integer or a double.
fn fits(number: &str) -> bool {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, ""));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
    let significant = digits.skip_while(|&digit| digit == b'0').count();
    !whole.parse::<i64>().is_err_and(|error| matches!(error.kind(), PosOverflow | NegOverflow))
        && (fraction.len() <= 1 || significant <= MAX_SIGNIFICANT && fraction.len() <= MAX_FRACTION)
        && exponent.trim_start_matches(['+', '-']).len() <= MAX_EXPONENT
        && !number.parse().is_ok_and(f64::is_infinite)
}

/// If `text` ends inside a key, the rest of each earlier key of its object that starts the same.
fn repeats(text: &[u8]) -> Vec<Vec<u8>> {
    let Some(quote) = last_quote(text) else { return Vec::new() };
    let (mut before, begun) = (&text[..quote], &text[quote + 1..]);
    if !before.trim_ascii_end().ends_with(b",") {
        return Vec::new();
    }
    // Reads back to the start of the object.
    let (mut found, mut depth, mut is_before_colon) = (Vec::new(), 0, false);
    while let Some((&byte, rest)) = before.trim_ascii_end().split_last() {
        before = rest;
        match byte {
            b'}' | b']' => depth += 1,
            b'{' if depth == 0 => return found,
            b'[' if depth == 0 => break,
            b'{' | b'[' => depth -= 1,
            b'"' => {
                let Some(start) = last_quote(rest) else { break };
                let ending = rest[start + 1..].strip_prefix(begun).filter(|_| depth == 0 && is_before_colon);
                found.extend(ending.map(|ending| [ending, b"\""].concat()));
                before = &rest[..start];
            }
            _ => {}
        }
        is_before_colon = byte == b':';
    }
    Vec::new()
}

/// The position of the last quote that is not escaped.
fn last_quote(text: &[u8]) -> Option<usize> {
    let is_escaped = |at: usize| text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    (0..text.len()).rev().find(|&at| text[at] == b'"' && !is_escaped(at))
}
