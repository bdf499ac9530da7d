//! Constants, lists and dictionaries as Python prints them. Some templates write arguments so, and their models do too.

use serde::de::IgnoredAny;

use super::json::escape;

/// Turns such a value into JSON as it comes. JSON itself goes through unchanged.
#[derive(Clone, Debug, Default)]
pub struct ToJson {
    /// The quote that opened the string under way.
    quote: Option<char>,
    /// The start of an escape in a string, or of a word outside one.
    held: String,
}

/// The JSON for `text`, if it is one whole value of JSON, or a constant, list or dictionary of Python's.
pub fn as_json(text: &str) -> Option<String> {
    let (mut converter, mut json) = (ToJson::default(), String::new());
    text.trim().chars().for_each(|character| converter.push(character, &mut json));
    converter.finish(&mut json);
    // A string on its own is written bare, so its quotes are part of it.
    let is_quoted = text.trim().starts_with('\'');
    (!is_quoted && serde_json::from_str::<IgnoredAny>(&json).is_ok()).then_some(json)
}

fn constant_as_json(word: &str) -> Option<&'static str> {
    match word {
        "True" => Some("true"),
        "False" => Some("false"),
        "None" => Some("null"),
        _ => None,
    }
}

impl ToJson {
    pub fn push(&mut self, character: char, json: &mut String) {
        match self.quote {
            Some(_) if character == '\\' || !self.held.is_empty() => self.continue_escape(character, json),
            Some(quote) if character == quote => {
                self.quote = None;
                json.push('"');
            }
            Some(_) => escape(character, json),
            None if character.is_ascii_alphabetic() => self.held.push(character),
            None => {
                self.finish(json);
                self.quote = Some(character).filter(|quote| matches!(quote, '"' | '\''));
                json.push(if self.quote.is_some() { '"' } else { character });
            }
        }
    }

    pub fn is_in_string(&self) -> bool {
        self.quote.is_some()
    }

    /// Writes what is held back.
    pub fn finish(&mut self, json: &mut String) {
        json.push_str(constant_as_json(&self.held).unwrap_or(&self.held));
        self.held.clear();
    }

    fn continue_escape(&mut self, character: char, json: &mut String) {
        self.held.push(character);
        let digits = match self.held.as_bytes().get(1) {
            None => return,
            Some(b'x') => 2,
            Some(b'U') => 8,
            Some(_) => 0,
        };
        if self.held.len() < 2 + digits {
            return;
        }
        let code = self.held.get(2..).and_then(|hex| u32::from_str_radix(hex, 16).ok());
        match code.and_then(char::from_u32) {
            Some(meant) => escape(meant, json),
            None if character == '\'' => json.push(character),
            // JSON has the other escapes too.
            None => json.push_str(&self.held),
        }
        self.held.clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn python_becomes_json_and_json_stays() {
        let python = r#"{'a': [True, None, 1e3], "it's": 'say "\'\\\n\x07\u200b\U0001f980 None'}"#;
        let expected = json!({"a": [true, null, 1e3], "it's": "say \"'\\\n\u{7}\u{200b}🦀 None"});
        assert_eq!(as_json(python).unwrap().parse::<Value>().unwrap(), expected);
        assert_eq!(as_json(&expected.to_string()), Some(expected.to_string()));
        assert_eq!(["[a]", "['a'", "'a'", r"['\xé']"].map(as_json), [const { None }; 4]);
    }
}
