//! The parts of `tokenizer.json` that matter here, and the list of tokens that they make.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

use super::borrowed::{Merge, Text, Tokens};
use super::pipeline::unsupported;
use crate::tokenizer::sentence_piece;
use crate::tokenizer::vocabulary::{Kind, MAX_TOKENS, looks_like_a_marker};
use crate::tokenizer::word_piece::LONGEST_WORD;
use crate::{Error, Result};

#[derive(Default, Deserialize)]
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
    pub model: Model<'a>,
}

/// The fields of every kind of model.
#[derive(Default, Deserialize)]
pub struct Model<'a> {
    #[serde(rename = "type")]
    name: Option<String>,
    #[serde(borrow)]
    pub vocab: Tokens<'a>,
    pub merges: Option<Vec<Merge<'a>>>,
    unk_token: Option<String>,
    pub unk_id: Option<u32>,
    #[serde(default)]
    pub ignore_merges: bool,
    #[serde(default)]
    byte_fallback: bool,
    dropout: Option<f64>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Bpe,
    Unigram,
    WordPiece,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    pub special: bool,
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
}

impl AddedToken {
    pub fn new(content: &str, special: bool) -> Self {
        Self { content: content.into(), special, ..Self::default() }
    }
}

pub fn parse<'a, T: Deserialize<'a>>(file: &'static str, text: &'a str) -> Result<T> {
    serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
        .map_err(|error| Error::File { file, cause: error.to_string() })
}

/// The added tokens that `tokenizer_config.json` lists, by their ids.
pub fn configured_tokens(config: &Json) -> Result<BTreeMap<u32, AddedToken>> {
    let invalid = |error| Error::File {
        file: "tokenizer_config.json",
        cause: format!("added_tokens_decoder: {error}"),
    };
    Ok(Option::deserialize(&config["added_tokens_decoder"]).map_err(invalid)?.unwrap_or_default())
}

pub fn invalid(cause: String) -> Error {
    Error::File { file: "tokenizer.json", cause }
}

/// Whether an added token is no text, though its file may not call it special. Most of these are Gemma's.
fn is_reserved(spelling: &str) -> bool {
    looks_like_a_marker(spelling)
        || ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&spelling)
        || (spelling.starts_with("<unused") && spelling.ends_with('>'))
}

impl TokenizerFile<'_> {
    /// Which model this is, unless it or one of its options is not supported. Older files do not name it.
    pub fn kind(&self) -> Result<ModelKind> {
        let model = &self.model;
        let kind = match model.name.as_deref() {
            Some("BPE") | None if model.merges.is_some() => ModelKind::Bpe,
            Some("Unigram") | None if !model.vocab.scores.is_empty() => ModelKind::Unigram,
            Some("WordPiece") | None if model.max_input_chars_per_word.is_some() => ModelKind::WordPiece,
            Some("BPE" | "Unigram" | "WordPiece") | None => {
                return Err(invalid("its model lacks merges, scores or max_input_chars_per_word".into()));
            }
            Some(name) => return Err(unsupported(format_args!("the {name} model"))),
        };
        let prefix = if kind == ModelKind::WordPiece { "##" } else { "" };
        let options = [
            ("dropout", model.dropout.is_some_and(|chance| chance > 0.0)),
            ("continuing_subword_prefix", model.continuing_subword_prefix.as_deref().unwrap_or("") != prefix),
            (
                "end_of_word_suffix",
                model.end_of_word_suffix.as_ref().is_some_and(|suffix| !suffix.is_empty()),
            ),
            (
                "max_input_chars_per_word",
                model.max_input_chars_per_word.is_some_and(|max| max != LONGEST_WORD),
            ),
            ("byte_fallback", model.byte_fallback && kind == ModelKind::Unigram),
        ];
        match options.iter().find(|(_, used)| *used) {
            Some((name, _)) => Err(unsupported(format_args!("the option {name}"))),
            None => self.check_added_tokens().map(|()| kind),
        }
    }

    pub fn check_added_tokens(&self) -> Result<()> {
        match self.added_tokens.iter().find(|token| token.single_word) {
            Some(token) => {
                Err(Error::Unsupported(format!("the option single_word of the token {:?}", token.content)))
            }
            None => Ok(()),
        }
    }

    /// The id of a token, added or not.
    pub fn id(&self, spelling: &str) -> Option<u32> {
        let added = self.added_tokens.iter().find(|token| token.content == spelling);
        added.map(|token| token.id).or_else(|| self.model.vocab.ids.get(spelling).copied())
    }

    pub fn unknown(&self) -> Option<u32> {
        self.model.unk_id.or_else(|| self.id(self.model.unk_token.as_deref()?))
    }

    /// The tokens in order of id, `None` where an id has none, padded to `min_len`.
    pub fn tokens(&self, min_len: usize, has_byte_tokens: bool) -> Result<Vec<Option<(&str, Kind)>>> {
        let ids = self.model.vocab.ids.values().chain(self.added_tokens.iter().map(|token| &token.id));
        let len = ids.map(|&id| id as usize + 1).fold(min_len, usize::max);
        if len > MAX_TOKENS {
            return Err(Error::Unsupported(format!("a vocabulary of {len} tokens, more than {MAX_TOKENS},")));
        }
        let mut tokens = vec![None; len];
        for (Text(spelling), &id) in &self.model.vocab.ids {
            let is_byte = has_byte_tokens && sentence_piece::byte(spelling).is_some();
            let kind = if is_byte { Kind::Byte } else { Kind::Normal };
            if tokens[id as usize].replace((&**spelling, kind)).is_some() {
                return Err(invalid(format!("two tokens have the id {id}")));
            }
        }
        for AddedToken { id, content, special, .. } in &self.added_tokens {
            let kind = if *special || is_reserved(content) { Kind::Control } else { Kind::UserDefined };
            tokens[*id as usize] = Some((content, kind));
        }
        Ok(tokens)
    }

    /// Each merge, best first: its two halves, and the id of the token that they make.
    pub fn merges(&self) -> impl Iterator<Item = Result<(&str, &str, u32)>> {
        let mut joined = String::new();
        self.model.merges.iter().flatten().map(move |merge| {
            let (left, right) = match merge {
                Merge::Pair(Text(left), Text(right)) => (&**left, &**right),
                Merge::Joined(both) => {
                    both.split_once(' ').ok_or_else(|| invalid(format!("the merge {both:?} is no pair")))?
                }
            };
            joined.clear();
            joined.extend([left, right]);
            let id = self.model.vocab.ids.get(joined.as_str());
            let id = id.ok_or_else(|| invalid(format!("merging {left:?} and {right:?} makes no token")))?;
            Ok((left, right, *id))
        })
    }
}
