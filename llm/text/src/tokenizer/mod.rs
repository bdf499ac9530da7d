//! From text to token ids. Special tokens are found first, and one of two algorithms does the rest.

mod added;
mod byte_level;
pub mod families;
mod infill;
mod joiner;
mod lookup;
mod merges;
pub mod sentence_piece;
pub mod vocabulary;
pub mod words;

use std::borrow::Cow;

use kvern_base::log;
use kvern_files::Metadata;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::{DecodeOptions, Decoder, Error, Result, keys};
use added::AddedTokens;
use byte_level::ByteLevel;
pub use infill::Infill;
use sentence_piece::{Prefix, SentencePiece};
use vocabulary::{Kind, Vocabulary, token_ids};

/// How text becomes tokens. By default it is plain text, with nothing added.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodeOptions {
    /// Starts with BOS if the model wants one, unless the text itself does.
    pub add_bos: bool,
    /// Reads a control token's spelling, such as `<|im_end|>`, as that token.
    pub parse_special: bool,
}

/// A model's byte-level BPE or SentencePiece tokenizer. Encoding takes n log n time for any text.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    algorithm: Algorithm,
    controls: AddedTokens,
    user_defined: AddedTokens,
    /// Sorted lists of the tokens that swallow the white space to their left, and to their right.
    strip_left: Vec<u32>,
    strip_right: Vec<u32>,
    nfc: bool,
    adds_bos: bool,
    infill: Option<Infill>,
}

enum Algorithm {
    ByteLevel(Box<ByteLevel>),
    SentencePiece(SentencePiece),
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
        let (algorithm, nfc, add_bos) = match model {
            keys::BYTE_LEVEL => {
                let algorithm = ByteLevel::from_metadata(metadata, &vocabulary)?;
                let family = algorithm.family;
                (Algorithm::ByteLevel(Box::new(algorithm)), family.nfc, family.add_bos)
            }
            keys::SENTENCE_PIECE => {
                (Algorithm::SentencePiece(SentencePiece::from_metadata(metadata, &vocabulary)?), false, true)
            }
            _ => return Err(Error::Unsupported(format!("the tokenizer {model:?} ({})", keys::MODEL))),
        };
        let adds_bos = metadata.get(keys::ADD_BOS)?.unwrap_or(add_bos && vocabulary.bos.is_some());
        if adds_bos && vocabulary.bos.is_none() {
            return Err(metadata.invalid(keys::BOS, format!("a token, as {} is set", keys::ADD_BOS)).into());
        }
        let mut strip_left = token_ids(metadata, keys::STRIP_LEFT, vocabulary.len())?;
        let mut strip_right = token_ids(metadata, keys::STRIP_RIGHT, vocabulary.len())?;
        if model == keys::SENTENCE_PIECE && metadata.value(keys::STRIP_RIGHT).is_none() {
            strip_right = phi_3_markers(&vocabulary);
        }
        strip_left.sort_unstable();
        strip_right.sort_unstable();
        Ok(Self {
            controls: AddedTokens::new(&vocabulary, Kind::is_control)?,
            user_defined: AddedTokens::new(&vocabulary, |kind| kind == Kind::UserDefined)?,
            nfc: metadata.get(keys::NFC)?.unwrap_or(nfc),
            infill: Infill::from_metadata(metadata, &vocabulary)?,
            vocabulary,
            algorithm,
            strip_left,
            strip_right,
            adds_bos,
        })
    }

    /// The tokens of `text`. Bytes that the vocabulary cannot spell are left out, with a warning.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Vec<u32> {
        let ids = if options.parse_special {
            self.encode_parts(self.split_at_controls(text))
        } else {
            self.encode_parts([(text, None)])
        };
        if options.add_bos { self.with_bos(ids) } else { ids }
    }

    /// The text of `ids`. For a stream, use a [`Decoder`].
    pub fn decode(&self, ids: &[u32], options: DecodeOptions) -> String {
        let mut decoder = Decoder::new(options);
        ids.iter().map(|&id| decoder.push(self, id)).collect::<String>() + &decoder.finish()
    }

    /// The bytes of one token, which may be part of a character. A control token gives its spelling,
    /// and an unused one or an id past the vocabulary gives nothing.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        let spelling = self.spelling(id).unwrap_or_default();
        match (self.vocabulary.kind(id), &self.algorithm) {
            (Kind::Unused, _) => Vec::new(),
            (Kind::Control | Kind::Unknown, _) | (Kind::UserDefined, Algorithm::ByteLevel(_)) => {
                spelling.into()
            }
            (_, Algorithm::ByteLevel(_)) => byte_level::bytes(spelling),
            (_, Algorithm::SentencePiece(_)) => match sentence_piece::byte(spelling) {
                Some(byte) => vec![byte],
                None => spelling.replace(sentence_piece::SPACE, " ").into(),
            },
        }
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
        self.adds_bos
    }

    /// Whether the model has finished when it gives this token.
    pub fn ends_generation(&self, id: u32) -> bool {
        self.vocabulary.endings.contains(&id)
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
        matches!(&self.algorithm, Algorithm::SentencePiece(algorithm) if algorithm.prefix != Prefix::Never)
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
            for (text, user_defined) in self.user_defined.split(text.as_ref()) {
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
        match &self.algorithm {
            _ if text.is_empty() => {}
            Algorithm::ByteLevel(algorithm) => algorithm.encode(&self.vocabulary, &text, out),
            Algorithm::SentencePiece(algorithm) => algorithm.encode(&self.vocabulary, &text, out),
        }
        out.ids.extend(next);
    }

    /// Starts `ids` with BOS if the model wants one and they lack it.
    pub fn with_bos(&self, mut ids: Vec<u32>) -> Vec<u32> {
        if let Some(bos) = self.bos().filter(|bos| self.adds_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        ids
    }
}

/// Phi-3's turn markers swallow the line end that its template writes after them. GGUF does not say so.
fn phi_3_markers(vocabulary: &Vocabulary) -> Vec<u32> {
    let markers = ["<|placeholder1|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"];
    markers.iter().map(|marker| vocabulary.find(marker)).collect::<Option<_>>().unwrap_or_default()
}
