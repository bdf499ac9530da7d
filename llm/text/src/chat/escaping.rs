//! Control-token escaping: no text of a request takes part in a control token, whatever a template does to it.
//!
//! The tokens that the template's literals spell get [marks](super::marks). A template may also put a token together,
//! as in `'<|' + role + '|>'`. So if a prompt still spells any, it is rendered again with their characters masked in
//! all of the request's text. Those that remain are the template's own.

use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, Serde};
use serde_json::Value as Json;

use super::marks;
use crate::{Result, Tokenizer};

/// Prepares a request's text for a template.
#[derive(Clone)]
pub struct Escaper<'a> {
    pub tokenizer: &'a Tokenizer,
    mask: Option<Mask>,
}

/// The characters to mask.
#[derive(Clone, Debug)]
struct Mask(Arc<BTreeSet<char>>);

/// A map whose keys are masked, but which can still be asked for a key by its name.
#[derive(Debug)]
struct MaskedMap {
    map: Value,
    mask: Mask,
}

/// The prompt that `render` writes, with a mark for each control token of the template's own, and what came with it.
pub fn render<'a, T>(
    tokenizer: &'a Tokenizer,
    render: impl Fn(Escaper<'a>) -> Result<(String, T)>,
) -> Result<(String, T)> {
    let spelled_in =
        |prompt| tokenizer.split_at_controls(prompt).filter_map(|(_, id)| id).collect::<Vec<_>>();
    let (prompt, extra) = render(Escaper::new(tokenizer))?;
    let assembled = spelled_in(&prompt);
    if assembled.is_empty() {
        return Ok((prompt, extra));
    }
    let suspects = BTreeSet::from_iter(assembled.iter().copied());
    let characters = suspects.iter().filter_map(|&id| tokenizer.spelling(id)).flat_map(str::chars);
    let (masked, masked_extra) =
        render(Escaper { tokenizer, mask: Some(Mask(Arc::new(characters.collect()))) })?;
    let mut own = spelled_in(&masked);
    own.retain(|id| suspects.contains(id));
    // A mask can change what the template does with the text, so the first prompt is kept wherever it can be.
    Ok(if own.is_empty() {
        (prompt, extra)
    } else if own == assembled {
        (marks::own(tokenizer, &prompt), extra)
    } else {
        (marks::own_where(tokenizer, &masked, |id| suspects.contains(&id)), masked_extra)
    })
}

impl<'a> Escaper<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, mask: None }
    }

    pub fn value(&self, value: &Json) -> Value {
        match value {
            Json::String(text) => self.text(text).into(),
            Json::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Json::Object(fields) => {
                self.map(fields.iter().map(|(key, item)| (self.text(key), self.value(item))))
            }
            scalar => Serde(scalar).into(),
        }
    }

    /// A map of keys and values that are both escaped.
    pub fn map(&self, pairs: impl Iterator<Item = (String, Value)>) -> Value {
        let map = Value::from_pairs(pairs);
        match self.mask.clone() {
            Some(mask) => Value::from_object(MaskedMap { map, mask }),
            None => map,
        }
    }

    pub fn text(&self, text: &str) -> String {
        if let Some(mask) = &self.mask {
            return mask.apply(text);
        }
        // Whole spellings are common in honest text. Escaping them saves it the second render.
        let mut escaped = String::with_capacity(text.len());
        for (plain, id) in self.tokenizer.split_at_controls(text) {
            plain.chars().for_each(|character| push(character, &mut escaped));
            escaped.extend(id.map(marks::escaped_spelling));
        }
        escaped
    }
}

fn push(character: char, text: &mut String) {
    if marks::is_reserved(character) {
        text.push_str(&marks::escaped(character))
    } else {
        text.push(character)
    }
}

impl Mask {
    fn apply(&self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        for character in text.chars() {
            // A template may change the case.
            let mut forms =
                [character].into_iter().chain(character.to_lowercase()).chain(character.to_uppercase());
            if forms.any(|form| self.0.contains(&form)) {
                masked += &marks::masked(character);
            } else {
                push(character, &mut masked);
            }
        }
        masked
    }
}

impl Object for MaskedMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let get = |key: &Value| self.map.get_item(key).ok().filter(|value| !value.is_undefined());
        get(key).or_else(|| get(&self.mask.apply(key.as_str()?).into()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.map.try_iter().into_iter().flatten().collect())
    }
}
