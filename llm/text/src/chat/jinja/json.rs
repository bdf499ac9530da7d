//! The `tojson` filter as transformers defines it, which is Python's `json.dumps`.
//!
//! Jinja's own escapes HTML, which no model was trained on.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::invalid;
use crate::chat::marks;

const MAX_INDENT: usize = 64;

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    out: String,
    indent: Option<usize>,
    comma: String,
    colon: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

pub fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| width.min(MAX_INDENT));
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let switch = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (sort_keys, ensure_ascii) = (switch("sort_keys")?, switch("ensure_ascii")?);
    options.assert_all_used()?;
    let mut writer = Writer { state, out: String::new(), indent, comma, colon, sort_keys, ensure_ascii };
    writer.value(value, 0)?;
    Ok(writer.out)
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => self.out.push_str("null"),
            ValueKind::Bool => self.out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => self.out.push_str(&value.to_string()),
            ValueKind::String => self.string(value)?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.collection(value, depth)?,
            kind => return Err(invalid(format!("tojson cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn collection(&mut self, collection: &Value, depth: usize) -> Result<(), Error> {
        let is_map = collection.kind() == ValueKind::Map;
        let mut items: Vec<Value> = collection.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            let margins = self.comma.len() + self.colon.len() + self.indent.unwrap_or(0) * (depth + 1);
            self.state.consume_fuel(1 + margins as u64 / 32)?;
            if index > 0 {
                self.out.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(item)?;
                self.out.push_str(&self.colon);
                self.value(&collection.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(width) = self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(' ', width * depth));
        }
    }

    fn string(&mut self, value: &Value) -> Result<(), Error> {
        let text = value.to_string();
        // An escape takes six bytes.
        self.state.consume_fuel(text.len() as u64 / 4)?;
        for character in serde_json::Value::from(text).to_string().chars() {
            if !self.ensure_ascii || character.is_ascii() || marks::is_reserved(character) {
                self.out.push(character);
            } else {
                self.out
                    .extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
        Ok(())
    }
}
