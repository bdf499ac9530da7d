//! Byte-level BPE, as in GPT-2: text is cut into words, and each word's bytes are merged.

use kvern_base::log;
use kvern_files::Metadata;

use super::Encoding;
use super::families::{FAMILIES, Family, SIGNATURES, UNNAMED};
use super::joiner::Joiner;
use super::merges::Merges;
use super::vocabulary::Vocabulary;
use super::words::WordSplitter;
use crate::{Error, Result, keys};

/// The character that spells each byte in a token: a visible one stands for itself, and the rest
/// follow U+00FF in order.
const ALPHABET: [char; 256] = {
    let mut alphabet = ['\0'; 256];
    let (mut byte, mut moved) = (0, 0x100);
    while byte < 256 {
        let is_visible = matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF);
        alphabet[byte as usize] = char::from_u32(if is_visible { byte } else { moved }).unwrap();
        moved += !is_visible as u32;
        byte += 1;
    }
    alphabet
};

pub struct ByteLevel {
    pub family: &'static Family,
    words: WordSplitter,
    merges: Merges,
    ignore_merges: bool,
    /// Some vocabularies, such as SmolLM's, lack tokens for rare bytes.
    has_byte: [bool; 256],
}

impl ByteLevel {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let name = match metadata.get(keys::PRE)? {
            None | Some("" | UNNAMED) => infer_family(vocabulary),
            Some(name) => name,
        };
        let family = FAMILIES.iter().find(|family| family.names.contains(&name));
        let family = family
            .ok_or_else(|| Error::Unsupported(format!("the pre-tokenizer {name:?} ({})", keys::PRE)))?;
        Ok(Self {
            family,
            words: WordSplitter::new(family.patterns),
            merges: Merges::from_metadata(metadata)?,
            ignore_merges: metadata.get(keys::IGNORE_MERGES)?.unwrap_or(family.ignore_merges),
            has_byte: ALPHABET.map(|letter| vocabulary.find_text(letter.encode_utf8(&mut [0; 4])).is_some()),
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        let mut joiner = Joiner::default();
        let mut rank = self.merges.ranking(vocabulary);
        let mut spelled = String::new();
        self.words.for_each(text, |word| {
            spelled.clear();
            for byte in word.bytes().map(usize::from) {
                if self.has_byte[byte] {
                    spelled.push(ALPHABET[byte]);
                } else {
                    out.lost_bytes += 1;
                }
            }
            match self.ignore_merges.then(|| vocabulary.find_text(&spelled)).flatten() {
                Some(id) => out.ids.push(id),
                None => {
                    out.ids.extend(joiner.symbols(&spelled, &mut rank).filter_map(|s| vocabulary.find(s)))
                }
            }
        });
    }
}

/// The name of the pre-tokenizer for a file that gives none.
fn infer_family(vocabulary: &Vocabulary) -> &'static str {
    let has =
        |&(id, text): &(u32, &str)| vocabulary.spelling(id).is_some_and(|it| bytes(it) == text.as_bytes());
    if let Some((_, name)) = SIGNATURES.iter().find(|(tokens, _)| tokens.iter().all(has)) {
        log::debug!("the model names no pre-tokenizer, but its vocabulary is that of {name}");
        return name;
    }
    log::warn!(
        "the model names no pre-tokenizer, so words are cut as llama.cpp would guess, which can make answers worse; \
         name it with --override-kv {}=str:NAME",
        keys::PRE
    );
    UNNAMED
}

/// How a token of these bytes is spelled.
pub fn spelling(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| ALPHABET[usize::from(byte)]).collect()
}

/// The bytes that a token stands for. One with a letter outside the alphabet is plain text.
pub fn bytes(spelling: &str) -> Vec<u8> {
    let byte = |letter| ALPHABET.iter().position(|&other| other == letter).map(|byte| byte as u8);
    spelling.chars().map(byte).collect::<Option<_>>().unwrap_or_else(|| spelling.into())
}
