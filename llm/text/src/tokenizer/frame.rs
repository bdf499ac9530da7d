//! The special tokens that a model wants around a text, and between the two of a pair.

use kvern_files::Metadata;

use super::algorithm::Algorithm;
use super::vocabulary::{Vocabulary, token_id};
use crate::{Result, keys};

pub struct Frame {
    pub start: Option<u32>,
    pub end: Option<u32>,
    /// Follows the end of a pair's first text.
    pub separator: Option<u32>,
    /// A reranker's prompt, with `{query}` and `{document}` in it, which frames a pair in place of those.
    pub template: Option<String>,
}

impl Frame {
    pub fn from_metadata(
        metadata: &Metadata,
        vocabulary: &Vocabulary,
        algorithm: &Algorithm,
    ) -> Result<Self> {
        let (mut add_bos, mut add_eos) = (metadata.get(keys::ADD_BOS)?, metadata.get(keys::ADD_EOS)?);
        let mut add_separator = metadata.get(keys::ADD_SEPARATOR)?;
        let separator = token_id(metadata, keys::SEPARATOR, vocabulary.len())?;
        match algorithm {
            Algorithm::ByteLevel(algorithm) => {
                add_bos.get_or_insert(algorithm.family.add_bos && vocabulary.bos.is_some());
            }
            // Gemma 4 needs its BOS, which the first files of it deny.
            Algorithm::SentencePiece(_) if metadata.get(keys::MODEL)? == Some(keys::GEMMA_4) => {
                add_bos = Some(true);
            }
            Algorithm::SentencePiece(_) => _ = add_bos.get_or_insert(vocabulary.bos.is_some()),
            // Of these only XLM-RoBERTa has a separator, and its older files lack the switches.
            Algorithm::Unigram(_) => {
                add_bos.get_or_insert(separator.is_some() && vocabulary.bos.is_some());
                add_eos.get_or_insert(vocabulary.eos.is_some());
                add_separator.get_or_insert(separator.is_some());
            }
            // BERT always has both ends. Where its file adds no EOS, the separator stands for that.
            Algorithm::WordPiece(_) => {
                add_separator = add_separator.filter(|_| add_eos == Some(true));
                (add_bos, add_eos) = (Some(true), Some(true));
            }
        }
        let wanted = |add: Option<bool>, id: Option<u32>, key| match add {
            Some(true) => {
                id.map(Some).ok_or_else(|| metadata.invalid(key, "a token, as the model adds it to texts"))
            }
            _ => Ok(None),
        };
        Ok(Self {
            start: wanted(add_bos, vocabulary.bos, keys::BOS)?,
            end: wanted(add_eos, vocabulary.eos, keys::EOS)?,
            separator: wanted(add_separator, separator.or(vocabulary.eos), keys::SEPARATOR)?,
            template: metadata.get::<&str>(keys::RERANK_TEMPLATE)?.map(String::from),
        })
    }
}
