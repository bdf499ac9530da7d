//! WordPiece, as in BERT: text is cleaned and cut into words, and each word into its longest known pieces.
//!
//! GGUF spells a piece that starts a word `▁piece`, and one that goes on with it `piece`, where BERT's own
//! files have `piece` and `##piece`.

use kvern_files::Metadata;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::Encoding;
use super::added::AddedTokens;
use super::spaces::SPACE;
use super::vocabulary::{Kind, Vocabulary};
use crate::{Result, keys};

/// A word of more characters is unknown.
pub const LONGEST_WORD: usize = 100;

pub struct WordPiece {
    normalizer: Normalizer,
    /// These are found once the text is normalised, even inside a word.
    user_defined: AddedTokens,
    unknown: u32,
}

struct Normalizer {
    lowercase: bool,
    strip_accents: bool,
}

impl WordPiece {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        // Older files do not say, but only a cased vocabulary has capitals.
        let lowercase = metadata.get(keys::LOWERCASE)?.unwrap_or(vocabulary.find("▁A").is_none());
        let strip_accents = metadata.get(keys::STRIP_ACCENTS)?.unwrap_or(lowercase);
        let normalizer = Normalizer { lowercase, strip_accents };
        let user_defined = vocabulary
            .tokens_where(|kind| kind == Kind::UserDefined)
            .map(|(id, spelling)| (id, normalizer.apply(spelling.strip_prefix(SPACE).unwrap_or(spelling))));
        Ok(Self {
            user_defined: AddedTokens::new(user_defined)?,
            unknown: vocabulary.unknown.ok_or_else(|| metadata.invalid(keys::UNKNOWN, "a token"))?,
            normalizer,
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        let mut spelled = String::new();
        for (text, user_defined) in self.user_defined.split(&self.normalizer.apply(text)) {
            for word in words(text) {
                let start = out.ids.len();
                SPACE.clone_into(&mut spelled);
                spelled += word;
                if word.chars().count() > LONGEST_WORD || cut(vocabulary, &spelled, &mut out.ids).is_none() {
                    out.ids.truncate(start);
                    out.ids.push(self.unknown);
                }
            }
            out.ids.extend(user_defined);
        }
    }
}

/// Adds the pieces of a word that is spelled with its space, or gives up where none fits.
fn cut(vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) -> Option<()> {
    let mut start = 0;
    while start < word.len() {
        let rest = &word[start..];
        let (shortest, longest) = match start {
            0 => (SPACE.len() + 1, rest.len()),
            // A `▁` of the text's own must not be read as the start of a word.
            _ if rest.starts_with(SPACE) => (1, SPACE.len()),
            _ => (1, rest.len()),
        };
        let piece = |len| Some((len, vocabulary.find_text(rest.get(..len)?)?));
        let (len, id) = (shortest..=longest).rev().find_map(piece)?;
        ids.push(id);
        start += len;
    }
    Some(())
}

impl Normalizer {
    fn apply(&self, text: &str) -> String {
        let mut cleaned = String::with_capacity(text.len());
        for character in text.chars().filter(|&character| !is_invisible(character)) {
            match character {
                _ if character.is_whitespace() => cleaned.push(' '),
                _ if is_chinese(character) => cleaned.extend([' ', character, ' ']),
                _ => cleaned.push(character),
            }
        }
        if self.strip_accents && !cleaned.is_ascii() {
            let is_accent =
                |c: char| !c.is_ascii() && c.general_category() == GeneralCategory::NonspacingMark;
            cleaned = cleaned.nfd().filter(|&character| !is_accent(character)).collect();
        }
        // A character at a time, since `str::to_lowercase` has a rule for a final sigma.
        if self.lowercase { cleaned.chars().flat_map(char::to_lowercase).collect() } else { cleaned }
    }
}

/// What lies between spaces, with each punctuation mark a word of its own.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let ending_in_marks = text.split(' ').flat_map(|word| word.split_inclusive(is_punctuation));
    ending_in_marks
        .flat_map(|word| {
            let letters = word.strip_suffix(is_punctuation).unwrap_or(word);
            [letters, &word[letters.len()..]]
        })
        .filter(|word| !word.is_empty())
}

fn is_invisible(character: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse};
    match character {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        char::REPLACEMENT_CHARACTER => true,
        _ => matches!(character.general_category(), Control | Format | PrivateUse),
    }
}

fn is_punctuation(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_punctuation()
    } else {
        character.general_category_group() == GeneralCategoryGroup::Punctuation
    }
}

/// The blocks of ideographs, as Hugging Face's `tokenizers` lists them.
fn is_chinese(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4DBF
            | 0x4E00..=0x9FFF
            | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF
            | 0x2A700..=0x2B81F
            | 0x2B920..=0x2CEAF
            | 0x2F800..=0x2FA1F
    )
}
