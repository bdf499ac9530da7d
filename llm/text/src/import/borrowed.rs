//! Tokens and merges as slices of the file's text. As `String`s they would take 700,000 allocations.

use std::borrow::{Borrow, Cow};
use std::collections::HashMap;
use std::fmt;

use hashbrown::DefaultHashBuilder;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A string that is copied only if it holds an escape.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A model's tokens: a map to their ids or, for Unigram, a list with their scores.
#[derive(Default)]
pub struct Tokens<'a> {
    pub ids: HashMap<Text<'a>, u32, DefaultHashBuilder>,
    pub scores: Vec<f32>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Tokens<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TokensVisitor)
    }
}

struct TokensVisitor;

impl<'de> Visitor<'de> for TokensVisitor {
    type Value = Tokens<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of tokens to ids, or a list of tokens with scores")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Ok(Tokens { ids: Deserialize::deserialize(MapAccessDeserializer::new(map))?, scores: Vec::new() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut tokens = Tokens::default();
        while let Some((text, score)) = list.next_element()? {
            tokens.ids.insert(text, tokens.scores.len() as u32);
            tokens.scores.push(score);
        }
        Ok(tokens)
    }
}

pub enum Merge<'a> {
    Pair(Text<'a>, Text<'a>),
    /// `"left right"`, in older files.
    Joined(Cow<'a, str>),
}

// serde's untagged enums would copy each merge before choosing its variant.
impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a merge, which is a string or a pair of strings")
    }

    fn visit_borrowed_str<E: Error>(self, both: &'de str) -> Result<Self::Value, E> {
        Ok(Merge::Joined(both.into()))
    }

    fn visit_str<E: Error>(self, both: &str) -> Result<Self::Value, E> {
        Ok(Merge::Joined(both.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        let (left, right) = Deserialize::deserialize(SeqAccessDeserializer::new(pair))?;
        Ok(Merge::Pair(left, right))
    }
}
