//! Finds the tokens that are matched whole, before any merging: control and user-defined tokens.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::{Error, Result};

pub struct AddedTokens {
    automaton: AhoCorasick,
    ids: Vec<u32>,
}

impl AddedTokens {
    pub fn new<T: AsRef<[u8]>>(tokens: impl Iterator<Item = (u32, T)>) -> Result<Self> {
        let (ids, spellings): (Vec<u32>, Vec<T>) =
            tokens.filter(|(_, text)| !text.as_ref().is_empty()).unzip();
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(spellings)
            .map_err(|error| Error::Unsupported(format!("so large a set of special tokens ({error})")))?;
        Ok(Self { automaton, ids })
    }

    /// Each stretch of `text` with the token that follows it. Only the last stretch has none.
    pub fn split<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (&'a str, Option<u32>)> {
        let found =
            self.automaton.find_iter(text).map(|found| (found.range(), Some(self.ids[found.pattern()])));
        let mut start = 0;
        found
            .chain([(text.len()..text.len(), None)])
            .map(move |(range, id)| (&text[std::mem::replace(&mut start, range.end)..range.start], id))
    }
}
