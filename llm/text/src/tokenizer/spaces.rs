//! SentencePiece's spelling of spaces, and the one that it puts before a text.

use kvern_files::Metadata;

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

impl Prefix {
    pub fn from_metadata(metadata: &Metadata, usual: Self) -> Result<Self> {
        Ok(match (metadata.get(keys::PREPEND_SCHEME)?, metadata.get(keys::ADD_SPACE_PREFIX)?) {
            (Some("never"), _) | (None, Some(false)) => Self::Never,
            (Some("always"), _) => Self::EachWithout,
            (Some("first"), _) => Self::FirstWithout,
            (Some(_), _) => {
                return Err(metadata.invalid(keys::PREPEND_SCHEME, "always, first or never").into());
            }
            (None, Some(true)) => Self::Each,
            (None, None) => usual,
        })
    }

    /// A stretch of text as the vocabulary would spell it.
    pub fn spell(self, text: &str, is_first: bool) -> String {
        let mut text = text.replace(' ', SPACE);
        let needs_space = match self {
            Self::Never => false,
            Self::Each => true,
            Self::EachWithout => !text.starts_with(SPACE),
            Self::FirstWithout => !text.starts_with(SPACE) && is_first,
        };
        if needs_space {
            text.insert_str(0, SPACE);
        }
        text
    }
}
