//! Looks ahead in text of which more may come.
//!
//! A verdict never rests on where the text happens to end, so it is the same however the text was cut.

use super::{ArgumentStyle, CallFormat, Spellings};

/// How far one look ahead goes, which keeps parsing linear. It bounds a call's name with its markers.
const WINDOW: usize = 1024;

/// Why something was not found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    No,
    /// The text that is still to come decides.
    NotYet,
}

pub type Scan<T> = Result<T, Miss>;

/// Makes `?` pass only [`Miss::NotYet`] on, so that something else can be tried.
pub fn maybe<T>(scan: Scan<T>) -> Scan<Option<T>> {
    match scan {
        Err(Miss::No) => Ok(None),
        scan => scan.map(Some),
    }
}

/// What `scan` finds for the first of `items` for which it finds anything.
pub fn first_of<I: IntoIterator, T>(items: I, scan: impl FnMut(I::Item) -> Scan<T>) -> Scan<T> {
    items.into_iter().map(scan).find(|found| !matches!(found, Err(Miss::No))).unwrap_or(Err(Miss::No))
}

/// Whether a character cannot be part of a tool's name or of a call's id.
pub fn ends_name(character: char) -> bool {
    character.is_whitespace() || "\"<>[]{}".contains(character)
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a str,
    /// Whether the text ends within the window.
    sees_all: bool,
    /// Whether the answer has ended.
    is_final: bool,
    /// The bytes passed so far.
    pub taken: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, is_final: bool) -> Self {
        let rest = &text[..text.floor_char_boundary(WINDOW)];
        Self { rest, sees_all: rest.len() == text.len(), is_final, taken: 0 }
    }

    pub fn character(self) -> Scan<(char, Self)> {
        let character = self.rest.chars().next().ok_or(self.at_end())?;
        Ok((character, self.advance(character.len_utf8())))
    }

    /// The text up to the first character at which to stop.
    pub fn until(self, stop: impl Fn(char) -> bool) -> Scan<(&'a str, Self)> {
        let len = self.rest.find(stop).ok_or(self.at_end())?;
        Ok((&self.rest[..len], self.advance(len)))
    }

    pub fn skip_space(self) -> Self {
        self.advance(self.rest.len() - self.rest.trim_start().len())
    }

    pub fn skip_line_end(self) -> Scan<Self> {
        Ok(maybe(self.character())?.filter(|(next, _)| *next == '\n').map_or(self, |(_, after)| after))
    }

    pub fn name(self) -> Scan<(&'a str, Self)> {
        self.word(ends_name)
    }

    /// The name of a tool that is called in `format`.
    pub fn called(self, format: &CallFormat) -> Scan<(&'a str, Self)> {
        if format.arguments == ArgumentStyle::Keywords {
            return self.word(|next| next == '(' || ends_name(next));
        }
        let (word, after) = self.name()?;
        // A name may hold colons of its own.
        match word.rsplit_once(':').filter(|(name, _)| format.is_numbered() && !name.is_empty()) {
            Some((name, _)) => Ok((name, self.skip_space().advance(name.len()))),
            None => Ok((word, after)),
        }
    }

    /// Passes a spelling, up to its last visible character. White space may differ anywhere.
    pub fn expect(mut self, spelling: &str) -> Scan<Self> {
        for wanted in spelling.chars().filter(|character| !character.is_whitespace()) {
            if matches!(wanted, '*' | '@') {
                (_, self) = self.name()?;
                continue;
            }
            let (found, after) = self.skip_space().character()?;
            if found != wanted {
                return Err(Miss::No);
            }
            self = after;
        }
        Ok(self)
    }

    /// Finds that only white space is left of the answer.
    pub fn end(self) -> Scan<()> {
        match self.skip_space().character() {
            Ok(_) => Err(Miss::No),
            Err(_) if self.sees_all && self.is_final => Ok(()),
            Err(miss) => Err(miss),
        }
    }

    pub fn any(self, spellings: Spellings) -> Scan<Self> {
        first_of(spellings, |spelling| self.expect(spelling))
    }

    fn word(self, stop: impl Fn(char) -> bool) -> Scan<(&'a str, Self)> {
        let (word, after) = self.skip_space().until(stop)?;
        if word.is_empty() { Err(Miss::No) } else { Ok((word, after)) }
    }

    fn advance(self, len: usize) -> Self {
        Self { rest: &self.rest[len..], taken: self.taken + len, ..self }
    }

    fn at_end(self) -> Miss {
        if self.sees_all && !self.is_final { Miss::NotYet } else { Miss::No }
    }
}
