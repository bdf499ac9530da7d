//! Turns the arguments of one call into JSON text as they come.

use serde_json::Value as Json;

use super::cursor::{Cursor, Scan, maybe};
use super::json::escape;
use super::keywords::Keywords;
use super::python::as_json;
use super::tagged::{Sequel, Tagged};
use super::{ArgumentStyle, CallFormat};

/// What one step through the arguments came to.
pub enum Step<'a> {
    More(Cursor<'a>),
    /// The arguments end here. If they are broken, their JSON is left open.
    Done(Cursor<'a>),
}

#[derive(Clone, Debug)]
pub enum Arguments {
    Json(Verbatim),
    Tagged(Tagged),
    Quoted(Quoted),
    Keywords(Keywords),
}

impl Arguments {
    /// A reader for the arguments at `at`, if they open as they should.
    pub fn open(format: &CallFormat, schema: &Json, at: Cursor) -> Scan<Self> {
        match format.arguments {
            ArgumentStyle::Json => at.expect("{").map(|_| Self::Json(Verbatim::default())),
            ArgumentStyle::Quoted(quote) => {
                at.expect("{").map(|_| Self::Quoted(Quoted { quote, ..Quoted::default() }))
            }
            ArgumentStyle::Keywords => at.expect("(").map(|_| Self::Keywords(Keywords::default())),
            ArgumentStyle::Tagged(tags) => {
                Tagged::open(tags, format.after_arguments, schema, at).map(Self::Tagged)
            }
        }
    }

    /// Reads a character or a marker, and adds to `json`.
    pub fn step<'a>(&mut self, at: Cursor<'a>, sequel: Sequel, json: &mut String) -> Scan<Step<'a>> {
        match self {
            Self::Json(reader) => reader.step(at, json),
            Self::Tagged(reader) => reader.step(at, sequel, json),
            Self::Quoted(reader) => reader.step(at, json),
            Self::Keywords(reader) => reader.step(at, json),
        }
    }

    /// Gives up what is held back, when the answer ends inside the arguments.
    pub fn cut_short(&mut self, json: &mut String) {
        match self {
            Self::Tagged(reader) => reader.cut_short(json),
            Self::Keywords(reader) => reader.end_value(json),
            Self::Json(_) | Self::Quoted(_) => {}
        }
    }
}

/// Copies JSON up to the bracket that closes it.
#[derive(Clone, Debug, Default)]
pub struct Verbatim {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Verbatim {
    fn step<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        match character {
            _ if std::mem::take(&mut self.is_escaped) => {}
            '"' => self.in_string = !self.in_string,
            '\\' => self.is_escaped = self.in_string,
            // Models often leave the line ends in a string unescaped.
            ..' ' if self.in_string => {
                escape(character, json);
                return Ok(Step::More(after));
            }
            _ if self.in_string => {}
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth -= 1,
            '<' | '`' => return Ok(Step::Done(at)),
            _ => {}
        }
        json.push(character);
        Ok(if self.depth == 0 { Step::Done(after) } else { Step::More(after) })
    }
}

/// Reads JSON whose keys are bare and whose strings lie between markers.
#[derive(Clone, Debug, Default)]
pub struct Quoted {
    quote: &'static str,
    brackets: Vec<char>,
    in_string: bool,
    awaits_key: bool,
}

impl Quoted {
    fn step<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        if !character.is_whitespace()
            && let Some(after) = maybe(at.expect(self.quote))?
        {
            self.in_string = !self.in_string;
            json.push('"');
            return Ok(Step::More(after));
        }
        match character {
            _ if self.in_string => escape(character, json),
            _ if character.is_whitespace() => {}
            '<' => return Ok(Step::Done(at)),
            '{' | '[' | '}' | ']' | ',' | ':' => {
                match character {
                    '{' | '[' => self.brackets.push(character),
                    '}' | ']' => _ = self.brackets.pop(),
                    _ => {}
                }
                self.awaits_key = character != ':' && self.brackets.last() == Some(&'{');
                json.push(character);
            }
            _ => return self.bare_word(at, json),
        }
        Ok(if self.brackets.is_empty() { Step::Done(after) } else { Step::More(after) })
    }

    fn bare_word<'a>(&self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let stops = if self.awaits_key { ":<" } else { ",}]<" };
        let Some((word, after)) = maybe(at.until(|next| stops.contains(next)))? else {
            return Ok(Step::Done(at));
        };
        match as_json(word).filter(|value| !self.awaits_key || value.starts_with('"')) {
            Some(value) => json.push_str(&value),
            None => json.push_str(&Json::from(word.trim()).to_string()),
        }
        Ok(Step::More(after))
    }
}
