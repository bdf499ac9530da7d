//! SentencePiece's BPE, as in Llama 2: spaces become `▁`, the whole text is merged at once, and what has
//! no token falls back to bytes.

use kvern_files::Metadata;

use super::Encoding;
use super::joiner::Joiner;
use super::merges::Merges;
use super::vocabulary::{Vocabulary, per_token};
use crate::{Result, keys};

pub const SPACE: &str = "▁";

/// Which stretches of text, between special tokens, get a space in front.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Never,
    Each,
    /// Hugging Face's `Metaspace`, which leaves alone a stretch that starts with a space.
    EachWithout,
    FirstWithout,
}

/// What decides the order of merging.
enum Order {
    /// A rank for each token, from its score.
    Scores(Vec<u32>),
    /// An imported tokenizer's merges, which also settle ties as Hugging Face does.
    Merges(Merges),
}

pub struct SentencePiece {
    pub prefix: Prefix,
    order: Order,
    byte_tokens: Vec<Option<u32>>,
}

impl SentencePiece {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let prefix = match (metadata.get(keys::PREPEND_SCHEME)?, metadata.get(keys::ADD_SPACE_PREFIX)?) {
            (Some("never"), _) | (None, Some(false)) => Prefix::Never,
            (Some("always"), _) => Prefix::EachWithout,
            (Some("first"), _) => Prefix::FirstWithout,
            (Some(_), _) => {
                return Err(metadata.invalid(keys::PREPEND_SCHEME, "always, first or never").into());
            }
            (None, _) => Prefix::Each,
        };
        let order = match per_token::<f32>(metadata, keys::SCORES, vocabulary.len())? {
            _ if metadata.value(keys::MERGES).is_some() => Order::Merges(Merges::from_metadata(metadata)?),
            Some(scores) if !scores.iter().any(|score| score.is_nan()) => {
                Order::Scores(scores.into_iter().map(rank_of_score).collect())
            }
            _ => return Err(metadata.invalid(keys::SCORES, "a list of numbers, none of them NaN").into()),
        };
        let byte_tokens = (0..=u8::MAX).map(|byte| vocabulary.find(&format!("<0x{byte:02X}>"))).collect();
        Ok(Self { prefix, order, byte_tokens })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        let mut text = text.replace(' ', SPACE);
        let needs_space = match self.prefix {
            Prefix::Never => false,
            Prefix::Each => true,
            Prefix::EachWithout => !text.starts_with(SPACE),
            Prefix::FirstWithout => !text.starts_with(SPACE) && out.ids.is_empty(),
        };
        if needs_space {
            text.insert_str(0, SPACE);
        }
        let mut joiner = Joiner::default();
        let symbols: Vec<&str> = match &self.order {
            Order::Merges(merges) => joiner.symbols(&text, merges.ranking(vocabulary)).collect(),
            Order::Scores(ranks) => joiner
                .symbols(&text, |joined, _| Some(ranks[vocabulary.find_text(joined)? as usize]))
                .collect(),
        };
        for symbol in symbols {
            let bytes = symbol.bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
            if let Some(id) = vocabulary.find_text(symbol) {
                out.ids.push(id);
            } else if bytes.clone().all(|token| token.is_some()) {
                out.ids.extend(bytes.flatten());
            } else {
                out.lost_bytes += symbol.len();
                out.ids.extend(vocabulary.unknown.filter(|unknown| out.ids.last() != Some(unknown)));
            }
        }
    }
}

/// A number that falls as the score rises.
fn rank_of_score(score: f32) -> u32 {
    // Adding zero makes -0 and 0 a tie.
    let bits = (score + 0.0).to_bits();
    if score < 0.0 { bits } else { i32::MAX as u32 - bits }
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2)
}
