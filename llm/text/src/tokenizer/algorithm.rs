//! The four ways in which a stretch of plain text becomes tokens.

use kvern_files::Metadata;

use super::Encoding;
use super::byte_level::{self, ByteLevel};
use super::sentence_piece::{self, SentencePiece};
use super::spaces::{Prefix, SPACE};
use super::unigram::Unigram;
use super::vocabulary::{Kind, Vocabulary};
use super::word_piece::WordPiece;
use crate::{Error, Result, keys};

pub enum Algorithm {
    ByteLevel(Box<ByteLevel>),
    SentencePiece(SentencePiece),
    Unigram(Unigram),
    WordPiece(WordPiece),
}

impl Algorithm {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        Ok(match metadata.require(keys::MODEL)? {
            keys::BYTE_LEVEL => Self::ByteLevel(Box::new(ByteLevel::from_metadata(metadata, vocabulary)?)),
            keys::SENTENCE_PIECE | keys::GEMMA_4 => {
                Self::SentencePiece(SentencePiece::from_metadata(metadata, vocabulary)?)
            }
            keys::UNIGRAM => Self::Unigram(Unigram::from_metadata(metadata, vocabulary)?),
            keys::WORD_PIECE => Self::WordPiece(WordPiece::from_metadata(metadata, vocabulary)?),
            model => return Err(Error::Unsupported(format!("the tokenizer {model:?} ({})", keys::MODEL))),
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        match self {
            Self::ByteLevel(algorithm) => algorithm.encode(vocabulary, text, out),
            Self::SentencePiece(algorithm) => algorithm.encode(vocabulary, text, out),
            Self::Unigram(algorithm) => algorithm.encode(vocabulary, text, out),
            Self::WordPiece(algorithm) => algorithm.encode(vocabulary, text, out),
        }
    }

    /// The bytes that a token stands for.
    pub fn bytes(&self, spelling: &str, kind: Kind) -> Vec<u8> {
        match (kind, self) {
            (Kind::Unused, _) => Vec::new(),
            (Kind::Control | Kind::Unknown, _) | (Kind::UserDefined, Self::ByteLevel(_)) => spelling.into(),
            (_, Self::ByteLevel(_)) => byte_level::bytes(spelling),
            _ => match sentence_piece::byte(spelling) {
                Some(byte) => vec![byte],
                None => spelling.replace(SPACE, " ").into(),
            },
        }
    }

    /// Whether the first token of a text has a space that the text did not.
    pub fn adds_space(&self) -> bool {
        match self {
            Self::ByteLevel(_) => false,
            Self::SentencePiece(SentencePiece { prefix, .. }) | Self::Unigram(Unigram { prefix, .. }) => {
                *prefix != Prefix::Never
            }
            Self::WordPiece(_) => true,
        }
    }
}
