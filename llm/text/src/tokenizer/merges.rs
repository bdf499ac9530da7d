//! A tokenizer's list of merges, best first.

use kvern_files::{Metadata, Strings};

use super::lookup::Lookup;
use super::vocabulary::Vocabulary;
use crate::{Result, keys};

/// Kept as the file has them, `"left right"`. Loading then hashes each once and looks none up.
pub struct Merges(Lookup);

impl Merges {
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let merges: &Strings = metadata.require(keys::MERGES)?;
        if !merges.iter().all(|merge| merge.bytes().any(|byte| byte == b' ')) {
            return Err(metadata.invalid(keys::MERGES, "a list of pairs, each parted by a space").into());
        }
        Ok(Self(Lookup::new(merges)))
    }

    /// The ranking that [`super::joiner::Joiner::symbols`] takes.
    pub fn ranking(&self, vocabulary: &Vocabulary) -> impl FnMut(&str, usize) -> Option<u32> {
        let mut merge = String::new();
        move |joined, middle| {
            vocabulary.find_text(joined)?;
            merge.clear();
            merge.extend([&joined[..middle], " ", &joined[middle..]]);
            self.0.find(&merge)
        }
    }
}
