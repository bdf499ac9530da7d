//! Matches the fixed text of an answer's format, whose markers may be single tokens or plain text.

use crate::lark::{Lark, quoted};
use crate::schema::SPACE;

/// Any text, as part of a terminal.
pub(crate) const ANY: &str = "/(?s:.*)/";

/// The white space that may part two pieces of an answer, as part of a terminal.
pub(crate) const GAP: &str = r"/[ \t\r\n]{0,4}/";

/// A spelling's first marker, and the rest.
pub(crate) fn split_marker(spelling: &str) -> (&str, &str) {
    spelling.split_at(spelling.find(['>', ']']).map_or(spelling.len(), |end| end + 1))
}

/// A spelling as part of a terminal. `*` is an id, and JSON may be laid out in lines. White space is
/// optional only where a name cannot run on into what follows it.
pub(crate) fn pattern(spelling: &str) -> String {
    let mut parts = vec![quoted("")];
    let mut letters = spelling.chars().peekable();
    while let Some(letter) = letters.next() {
        let is_optional = letters.peek().is_none_or(|&next| "\"<[{".contains(next));
        parts.push(match letter {
            '*' => "/[A-Za-z0-9_-]{1,64}/".into(),
            '{' | ',' => format!("{} /{SPACE}/?", quoted(&letter.to_string())),
            '}' => format!("/{SPACE}/? {}", quoted("}")),
            ' ' | '\n' if is_optional => quoted(&letter.to_string()) + "?",
            _ => quoted(&letter.to_string()),
        });
    }
    parts.join(" ")
}

/// Text in which none of `markers` occurs, as part of a terminal.
pub(crate) fn without<'a>(markers: impl IntoIterator<Item = &'a str>) -> String {
    let markers: Vec<String> = markers.into_iter().map(quoted).collect();
    if markers.is_empty() { ANY.into() } else { format!("{ANY} & ~({ANY} ({}) {ANY})", markers.join(" | ")) }
}

impl Lark<'_> {
    /// Matches `spelling`. A marker that has a token must be that token, as it was when the model was trained.
    pub fn spelled(&mut self, spelling: &str) -> String {
        self.spelled_after(&quoted(""), spelling)
    }

    /// The control token that is spelled as `marker`. Text never matches one.
    pub fn control(&self, marker: &str) -> Option<u32> {
        self.vocabulary.marker(marker).filter(|&id| self.vocabulary.trie().token(id).is_empty())
    }

    pub fn any_of(&mut self, spellings: &[&str]) -> String {
        let choices: Vec<String> = spellings.iter().map(|spelling| self.spelled(spelling)).collect();
        self.choice(choices)
    }

    /// Matches `before`, which is part of a terminal, and then `spelling`.
    pub fn spelled_after(&mut self, before: &str, spelling: &str) -> String {
        let token = spelling.match_indices(['<', '[']).find_map(|(start, _)| {
            let (marker, rest) = split_marker(&spelling[start..]);
            Some((&spelling[..start], self.vocabulary.marker(marker)?, rest))
        });
        let (text, token) = token.map_or((spelling, None), |(text, id, rest)| (text, Some((id, rest))));
        let is_empty = text.is_empty() && before == quoted("");
        let text =
            if is_empty { before.into() } else { self.terminal(&format!("{before} {}", pattern(text))) };
        match token {
            Some((id, rest)) => format!("{text} <[{id}]> {}", self.spelled(rest)),
            None => text,
        }
    }

    /// Matches `text`, which is part of a terminal and never holds the first marker of `spelling`, and then
    /// `spelling`. That marker may be its token or be spelled out, since the parser cannot tell them apart.
    pub fn until(&mut self, text: &str, spelling: &str) -> String {
        let (marker, rest) = split_marker(spelling);
        let text = self.terminal(text);
        let spelled_out = self.terminal(&format!("{text} {}", quoted(marker)));
        let token = self.vocabulary.marker(marker).map(|id| format!("{text} <[{id}]>"));
        format!("{} {}", self.choice(token.into_iter().chain([spelled_out])), self.spelled(rest))
    }
}
