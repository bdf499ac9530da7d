//! The parts of `tokenizer.json` that matter here, and the list of tokens that they make.

use std::collections::HashMap;

use hashbrown::DefaultHashBuilder;
use serde::Deserialize;
use serde_json::Value as Json;

use super::borrowed::{Merge, Text};
use super::pipeline::unsupported;
use crate::tokenizer::sentence_piece;
use crate::tokenizer::vocabulary::{Kind, MAX_TOKENS, looks_like_a_marker};
use crate::{Error, Result};

#[derive(Deserialize)]
pub struct TokenizerFile<'a> {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pub normalizer: Json,
    #[serde(default)]
    pub pre_tokenizer: Json,
    #[serde(default)]
    pub post_processor: Json,
    #[serde(borrow)]
    pub model: Bpe<'a>,
}

#[derive(Deserialize)]
pub struct Bpe<'a> {
    #[serde(borrow)]
    vocab: HashMap<Text<'a>, u32, DefaultHashBuilder>,
    merges: Vec<Merge<'a>>,
    pub unk_token: Option<String>,
    #[serde(default)]
    pub ignore_merges: bool,
    dropout: Option<f64>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    content: String,
    special: bool,
    single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
}

pub fn parse<'a, T: Deserialize<'a>>(file: &'static str, text: &'a str) -> Result<T> {
    serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
        .map_err(|error| Error::File { file, cause: error.to_string() })
}

fn invalid(cause: String) -> Error {
    Error::File { file: "tokenizer.json", cause }
}

impl<'a> TokenizerFile<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let file: Self = parse("tokenizer.json", text).map_err(|error| {
            // Other kinds of model have other fields, so they end up here.
            match parse::<Json>("tokenizer.json", text).unwrap_or_default()["model"]["type"].as_str() {
                Some(kind) if kind != "BPE" => unsupported(format_args!("the {kind} model")),
                _ => error,
            }
        })?;
        let is_set = |affix: &Option<String>| affix.as_ref().is_some_and(|affix| !affix.is_empty());
        let options = [
            ("dropout", file.model.dropout.is_some_and(|chance| chance > 0.0)),
            ("continuing_subword_prefix", is_set(&file.model.continuing_subword_prefix)),
            ("end_of_word_suffix", is_set(&file.model.end_of_word_suffix)),
            ("single_word", file.added_tokens.iter().any(|token| token.single_word)),
        ];
        match options.iter().find(|(_, used)| *used) {
            Some((name, _)) => Err(unsupported(format_args!("the option {name}"))),
            None => Ok(file),
        }
    }

    /// The id of a token, added or not.
    pub fn id(&self, spelling: &str) -> Option<u32> {
        let added = self.added_tokens.iter().find(|token| token.content == spelling);
        added.map(|token| token.id).or_else(|| self.model.vocab.get(spelling).copied())
    }

    /// The tokens in order of id, `None` where an id has none, padded to `min_len`.
    pub fn tokens(&self, min_len: usize, has_byte_tokens: bool) -> Result<Vec<Option<(&str, Kind)>>> {
        let ids = self.model.vocab.values().chain(self.added_tokens.iter().map(|token| &token.id));
        let len = ids.map(|&id| id as usize + 1).fold(min_len, usize::max);
        if len > MAX_TOKENS {
            return Err(Error::Unsupported(format!("a vocabulary of {len} tokens, more than {MAX_TOKENS},")));
        }
        let mut tokens = vec![None; len];
        for (Text(spelling), &id) in &self.model.vocab {
            let is_byte = has_byte_tokens && sentence_piece::byte(spelling).is_some();
            let kind = if is_byte { Kind::Byte } else { Kind::Normal };
            if tokens[id as usize].replace((&**spelling, kind)).is_some() {
                return Err(invalid(format!("two tokens have the id {id}")));
            }
        }
        for AddedToken { id, content, special, .. } in &self.added_tokens {
            let kind =
                if *special || looks_like_a_marker(content) { Kind::Control } else { Kind::UserDefined };
            tokens[*id as usize] = Some((content, kind));
        }
        Ok(tokens)
    }

    /// Each merge, best first: its two halves, and the id of the token that they make.
    pub fn merges(&self) -> impl Iterator<Item = Result<(&str, &str, u32)>> {
        let mut joined = String::new();
        self.model.merges.iter().map(move |merge| {
            let (left, right) = match merge {
                Merge::Pair(Text(left), Text(right)) => (&**left, &**right),
                Merge::Joined(both) => {
                    both.split_once(' ').ok_or_else(|| invalid(format!("the merge {both:?} is no pair")))?
                }
            };
            joined.clear();
            joined.extend([left, right]);
            let id = self.model.vocab.get(joined.as_str());
            let id = id.ok_or_else(|| invalid(format!("merging {left:?} and {right:?} makes no token")))?;
            Ok((left, right, *id))
        })
    }
}
