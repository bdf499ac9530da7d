//! A vocabulary as tiktoken keeps it: tokens in the order in which they are merged, and no list of merges.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_files::Metadata;

use super::borrowed::{Merge, Text};
use super::file::TokenizerFile;
use super::pipeline::family_with;
use crate::tokenizer::byte_level::spelling;
use crate::{Error, Result, keys};

/// Published tokens have up to 256 bytes. Finding one's merges takes the square of its length.
const MAX_TOKEN_BYTES: usize = 1024;

pub struct Ranks<'a> {
    /// The name of the file, for messages.
    pub file: &'static str,
    /// Each token's rank, and its bytes in Base64.
    pub tokens: Vec<(u32, &'a str)>,
    /// The id of rank 0.
    pub first_id: u32,
    /// What cuts text into words.
    pub pattern: &'a str,
}

impl Ranks<'_> {
    /// Writes the keys for what comes before the merging, and returns the `tokenizer.json` that would mean the same.
    pub fn import(&self, metadata: &mut Metadata) -> Result<TokenizerFile<'static>> {
        let unknown = || Error::Unsupported(format!("the pattern {:.300} in {}", self.pattern, self.file));
        metadata.insert(keys::PRE, family_with(&[self.pattern], true).ok_or_else(unknown)?.names[0]);
        metadata.insert(keys::IGNORE_MERGES, true);
        metadata.insert(keys::NFC, false);

        let tokens = self.decode()?;
        let ids: HashMap<&[u8], u32> = tokens.iter().map(Vec::as_slice).zip(self.first_id..).collect();
        if ids.len() < tokens.len() {
            return Err(self.invalid("two tokens have the same bytes".into()));
        }
        let text = |bytes: &[u8]| Text(spelling(bytes).into());
        let mut merges = Vec::new();
        for token in &tokens {
            // tiktoken joins any two neighbours that make a token.
            let cuts = (1..token.len()).map(|middle| token.split_at(middle));
            let mut cuts: Vec<_> = cuts
                .filter_map(|(left, right)| Some((ids.get(left)?, ids.get(right)?, left, right)))
                .collect();
            cuts.sort_unstable();
            merges.extend(cuts.into_iter().map(|(.., left, right)| Merge::Pair(text(left), text(right))));
        }
        let mut file = TokenizerFile::default();
        file.model.vocab.ids = ids.into_iter().map(|(bytes, id)| (text(bytes), id)).collect();
        file.model.merges = Some(merges);
        Ok(file)
    }

    fn decode(&self) -> Result<Vec<Vec<u8>>> {
        if self.tokens.is_empty() {
            return Err(self.invalid("it has no tokens".into()));
        }
        let decode = |(&(rank, encoded), place): (&(u32, &str), u32)| match BASE64_STANDARD.decode(encoded) {
            _ if rank != place => Err(self.invalid(format!("rank {place} is missing or out of order"))),
            Ok(bytes) if (1..=MAX_TOKEN_BYTES).contains(&bytes.len()) => Ok(bytes),
            _ => Err(self.invalid(format!("rank {rank} is not 1 to {MAX_TOKEN_BYTES} bytes in Base64"))),
        };
        self.tokens.iter().zip(0..).map(decode).collect()
    }

    fn invalid(&self, cause: String) -> Error {
        Error::File { file: self.file, cause }
    }
}
