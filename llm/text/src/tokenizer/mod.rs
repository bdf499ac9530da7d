//! From text to token ids. Special tokens are found first, and one of four algorithms does the rest.

mod added;
mod algorithm;
pub mod byte_level;
mod character_map;
pub mod families;
mod frame;
mod infill;
mod joiner;
mod lookup;
mod merges;
pub mod sentence_piece;
pub mod spaces;
mod unigram;
pub mod vocabulary;
pub mod word_piece;
pub mod words;

use std::borrow::Cow;

use kvern_base::log;
use kvern_files::Metadata;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::{DecodeOptions, Detokenizer, Result, keys};
use added::AddedTokens;
use algorithm::Algorithm;
use frame::Frame;
pub use infill::Infill;
use spaces::SPACE;
use vocabulary::{Kind, Vocabulary, token_ids};

/// How text becomes tokens. By default it is plain text, with nothing added.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodeOptions {
    /// Starts with BOS and ends with EOS where the model wants them and the text lacks them. For BERT they
    /// are `[CLS]` and `[SEP]`.
    pub add_bos: bool,
    /// Reads a control token's spelling, such as `<|im_end|>`, as that token.
    pub parse_special: bool,
}

/// A model's tokenizer: byte-level BPE, SentencePiece's BPE, Unigram or WordPiece. Encoding takes at most
/// n log n time for any text.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    algorithm: Algorithm,
    controls: AddedTokens,
    user_defined: AddedTokens,
    /// Sorted lists of the tokens that swallow the white space to their left, and to their right.
    strip_left: Vec<u32>,
    strip_right: Vec<u32>,
    nfc: bool,
    /// Whether runs of spaces are user-defined tokens, as in Gemma. They must then match runs of `▁` too.
    has_space_runs: bool,
    frame: Frame,
    infill: Option<Infill>,
    suppressed: Vec<u32>,
}

/// The result of encoding so far.
#[derive(Default)]
pub struct Encoding {
    ids: Vec<u32>,
    /// Bytes for which the vocabulary has no token.
    lost_bytes: usize,
}

impl Tokenizer {
    /// Builds the tokenizer that the `tokenizer.*` keys describe, and checks them.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let model: &str = metadata.require(keys::MODEL)?;
        let vocabulary = Vocabulary::from_metadata(metadata)?;
        let algorithm = Algorithm::from_metadata(metadata, &vocabulary)?;
        let nfc = matches!(&algorithm, Algorithm::ByteLevel(algorithm) if algorithm.family.nfc);
        let mut strip_left = token_ids(metadata, keys::STRIP_LEFT, vocabulary.len())?;
        let mut strip_right = token_ids(metadata, keys::STRIP_RIGHT, vocabulary.len())?;
        if model == keys::SENTENCE_PIECE && metadata.value(keys::STRIP_RIGHT).is_none() {
            strip_right = phi_3_markers(&vocabulary);
        }
        strip_left.sort_unstable();
        strip_right.sort_unstable();
        let suppressed: Vec<i64> = metadata.get(keys::SUPPRESSED)?.unwrap_or_default();
        let suppressed = suppressed.into_iter().filter(|id| (0..vocabulary.len() as i64).contains(id));
        Ok(Self {
            suppressed: suppressed.map(|id| id as u32).collect(),
            controls: AddedTokens::new(vocabulary.tokens_where(Kind::is_control))?,
            user_defined: AddedTokens::new(vocabulary.tokens_where(|kind| kind == Kind::UserDefined))?,
            has_space_runs: model == keys::SENTENCE_PIECE && vocabulary.find_text("  ").is_some(),
            frame: Frame::from_metadata(metadata, &vocabulary, &algorithm)?,
            nfc: metadata.get(keys::NFC)?.unwrap_or(nfc),
            infill: Infill::from_metadata(metadata, &vocabulary)?,
            vocabulary,
            algorithm,
            strip_left,
            strip_right,
        })
    }

    /// The tokens of `text`. Bytes that the vocabulary cannot spell are left out, with a warning.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Vec<u32> {
        let ids = if options.parse_special {
            self.encode_parts(self.split_at_controls(text))
        } else {
            self.encode_parts([(text, None)])
        };
        match options.add_bos {
            true if self.frame.is_open => self.with_bos(ids),
            true => self.with_eos(self.with_bos(ids)),
            false => ids,
        }
    }

    /// The text of `ids`. For a stream, use a [`Detokenizer`].
    pub fn decode(&self, ids: &[u32], options: DecodeOptions) -> String {
        let mut decoder = Detokenizer::new(options);
        ids.iter().map(|&id| decoder.push(self, id)).collect::<String>() + &decoder.finish()
    }

    /// The bytes of one token, which may be part of a character. A control token gives its spelling,
    /// and an unused one or an id past the vocabulary gives nothing.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        self.algorithm.bytes(self.spelling(id).unwrap_or_default(), self.vocabulary.kind(id))
    }

    /// A token as the vocabulary writes it, such as `Ġthe` or `▁the`.
    pub fn spelling(&self, id: u32) -> Option<&str> {
        self.vocabulary.spelling(id)
    }

    /// The number of tokens.
    #[expect(clippy::len_without_is_empty, reason = "a vocabulary is never empty")]
    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    /// The token that begins a text.
    pub fn bos(&self) -> Option<u32> {
        self.vocabulary.bos
    }

    /// The token that ends a text. Others may too: see [`Self::ends_generation`].
    pub fn eos(&self) -> Option<u32> {
        self.vocabulary.eos
    }

    /// Whether the model wants every text to start with [`Self::bos`], which then exists.
    pub fn adds_bos(&self) -> bool {
        self.frame.start.is_some()
    }

    /// Whether the model has finished when it gives this token.
    pub fn ends_generation(&self, id: u32) -> bool {
        self.vocabulary.endings.binary_search(&id).is_ok()
    }

    /// The tokens that the model must never write, such as Gemma 4's ends of images and sounds.
    pub fn suppressed(&self) -> &[u32] {
        &self.suppressed
    }

    /// Whether a token marks structure and is no text.
    pub fn is_control(&self, id: u32) -> bool {
        self.vocabulary.kind(id).is_control()
    }

    /// The tokens for filling in the middle of a file, if the model has them.
    pub fn infill(&self) -> Option<Infill> {
        self.infill
    }

    pub(crate) fn adds_space(&self) -> bool {
        self.algorithm.adds_space()
    }

    /// The control token that has this spelling.
    pub fn control(&self, spelling: &str) -> Option<u32> {
        let (_, id) = self.split_at_controls(spelling).next()?;
        id.filter(|&id| self.spelling(id) == Some(spelling))
    }

    /// Each stretch of `text` with the control token that follows it.
    pub(crate) fn split_at_controls<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = (&'a str, Option<u32>)> {
        self.controls.split(text)
    }

    /// Encodes stretches of text, in which nothing is a control token, and the token after each.
    pub(crate) fn encode_parts(
        &self,
        parts: impl IntoIterator<Item = (impl AsRef<str>, Option<u32>)>,
    ) -> Vec<u32> {
        let mut out = Encoding::default();
        for (text, control) in parts {
            let spaced = self.has_space_runs.then(|| text.as_ref().replace(SPACE, " "));
            for (text, user_defined) in self.user_defined.split(spaced.as_deref().unwrap_or(text.as_ref())) {
                self.encode_stretch(text, user_defined.or(control), &mut out);
            }
        }
        if out.lost_bytes > 0 {
            log::warn!("the vocabulary has no token for {} of the text's bytes", out.lost_bytes);
        }
        out.ids
    }

    fn encode_stretch(&self, mut text: &str, next: Option<u32>, out: &mut Encoding) {
        if out.ids.last().is_some_and(|id| self.strip_right.binary_search(id).is_ok()) {
            text = text.trim_start();
        }
        if next.is_some_and(|id| self.strip_left.binary_search(&id).is_ok()) {
            text = text.trim_end();
        }
        let text =
            if self.nfc && !is_nfc(text) { Cow::Owned(text.nfc().collect()) } else { Cow::Borrowed(text) };
        if !text.is_empty() {
            self.algorithm.encode(&self.vocabulary, &text, out);
        }
        out.ids.extend(next);
    }
}

/// Phi-3's added tokens swallow the white space after them, such as its template's line ends. GGUF does not say so.
fn phi_3_markers(vocabulary: &Vocabulary) -> Vec<u32> {
    let markers = ["<|placeholder1|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"];
    if markers.iter().any(|marker| vocabulary.find(marker).is_none()) {
        return Vec::new();
    }
    let added = vocabulary.tokens_where(|kind| matches!(kind, Kind::Control | Kind::UserDefined));
    added.filter(|(_, token)| !["<unk>", "<s>", "<|endoftext|>"].contains(token)).map(|(id, _)| id).collect()
}
