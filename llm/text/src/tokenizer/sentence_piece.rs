//! SentencePiece's BPE, as in Llama 2 and Gemma: spaces become `▁`, the whole text is merged at once, and
//! what has no token falls back to bytes.

use kvern_files::Metadata;

use super::Encoding;
use super::joiner::Joiner;
use super::merges::Merges;
use super::spaces::Prefix;
use super::vocabulary::{Vocabulary, per_token};
use crate::{Result, keys};

/// What decides the order of merging.
enum Order {
    /// A rank for each token, from its score.
    Scores(Vec<u32>),
    /// The merges of Gemma 4 or an imported tokenizer, which also settle ties as Hugging Face does.
    Merges(Merges),
}

pub struct SentencePiece {
    pub prefix: Prefix,
    order: Order,
    byte_tokens: Vec<Option<u32>>,
}

impl SentencePiece {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        // Gemma 4's scores are all alike.
        let is_gemma_4 = metadata.get(keys::MODEL)? == Some(keys::GEMMA_4);
        let has_merges = is_gemma_4 || metadata.value(keys::MERGES).is_some();
        let prefix = Prefix::from_metadata(metadata, if is_gemma_4 { Prefix::Never } else { Prefix::Each })?;
        let order = match per_token::<f32>(metadata, keys::SCORES, vocabulary.len())? {
            _ if has_merges => Order::Merges(Merges::from_metadata(metadata)?),
            Some(scores) if !scores.iter().any(|score| score.is_nan()) => {
                Order::Scores(scores.into_iter().map(rank_of_score).collect())
            }
            _ => return Err(metadata.invalid(keys::SCORES, "a list of numbers, none of them NaN").into()),
        };
        let byte_tokens = (0..=u8::MAX).map(|byte| vocabulary.find(&format!("<0x{byte:02X}>"))).collect();
        Ok(Self { prefix, order, byte_tokens })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        let text = self.prefix.spell(text, out.ids.is_empty());
        let mut joiner = Joiner::default();
        match &self.order {
            Order::Merges(merges) => {
                self.look_up(vocabulary, joiner.symbols(&text, merges.ranking(vocabulary)), out)
            }
            Order::Scores(ranks) => {
                let rank = |joined: &str, _| Some(ranks[vocabulary.find_text(joined)? as usize]);
                self.look_up(vocabulary, joiner.symbols(&text, rank), out);
            }
        }
    }

    fn look_up<'a>(
        &self,
        vocabulary: &Vocabulary,
        symbols: impl Iterator<Item = &'a str>,
        out: &mut Encoding,
    ) {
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
