//! Arguments as Python passes them by keyword: `(city='Oslo', days=[1, 2])`.

use serde_json::Value as Json;

use super::arguments::Step;
use super::cursor::{Cursor, Scan, maybe};
use super::python::ToJson;

#[derive(Clone, Debug, Default)]
pub struct Keywords {
    is_open: bool,
    has_members: bool,
    /// The value under way, and how many of its brackets are open.
    value: Option<(ToJson, usize)>,
}

impl Keywords {
    pub fn step<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        let Some((value, depth)) = &mut self.value else { return self.between(at, json) };
        match character {
            _ if value.is_in_string() => value.push(character, json),
            ',' | ')' if *depth == 0 => {
                self.end_value(json);
                return Ok(Step::More(at));
            }
            '<' => {
                self.end_value(json);
                return Ok(Step::Done(at));
            }
            // A tuple becomes a list.
            '(' | '[' | '{' => {
                *depth += 1;
                value.push(if character == '(' { '[' } else { character }, json);
            }
            ')' | ']' | '}' => {
                *depth = depth.saturating_sub(1);
                value.push(if character == ')' { ']' } else { character }, json);
            }
            _ => value.push(character, json),
        }
        Ok(Step::More(after))
    }

    pub fn end_value(&mut self, json: &mut String) {
        if let Some((mut value, _)) = self.value.take() {
            value.finish(json);
        }
    }

    fn between<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let (character, after) = at.character()?;
        match character {
            '(' if !self.is_open => {
                self.is_open = true;
                json.push('{');
            }
            ')' => {
                json.push('}');
                return Ok(Step::Done(after));
            }
            _ if character == ',' || character.is_whitespace() => {}
            _ => return self.key(at, json),
        }
        Ok(Step::More(after))
    }

    fn key<'a>(&mut self, at: Cursor<'a>, json: &mut String) -> Scan<Step<'a>> {
        let key = at.until(|next| "=)<'\"".contains(next)).and_then(|(key, at)| Ok((key, at.expect("=")?)));
        let Some((key, after)) = maybe(key)? else { return Ok(Step::Done(at)) };
        let comma = if std::mem::replace(&mut self.has_members, true) { "," } else { "" };
        json.push_str(&format!("{comma}{}:", Json::from(key.trim())));
        self.value = Some(Default::default());
        Ok(Step::More(after))
    }
}
