//! The special tokens that a model wants around a text, and between the two of a pair.

use kvern_files::Metadata;

use super::algorithm::Algorithm;
use super::vocabulary::{Vocabulary, token_id};
use super::{EncodeOptions, Tokenizer};
use crate::{DecodeOptions, Result, keys};

const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

pub struct Frame {
    pub start: Option<u32>,
    end: Option<u32>,
    /// Whether texts are prompts, which go without their end.
    pub is_open: bool,
    /// Follows the end of a pair's first text.
    separator: Option<u32>,
    /// A reranker's prompt, with `{query}` and `{document}` in it, which frames a pair in place of those.
    template: Option<String>,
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
                // llama.cpp's converter denies BOS where `tokenizer_config.json` does not name it.
                if metadata.get("general.architecture")? == Some("bert") && vocabulary.find("<s>").is_some() {
                    add_bos = Some(true);
                }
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
        let template: Option<&str> = metadata.get(keys::RERANK_TEMPLATE)?;
        if template.is_some_and(|template| !template.contains(QUERY) || !template.contains(DOCUMENT)) {
            return Err(metadata
                .invalid(keys::RERANK_TEMPLATE, format!("a text that has {QUERY} and {DOCUMENT}"))
                .into());
        }
        Ok(Self {
            start: wanted(add_bos, vocabulary.bos, keys::BOS)?,
            end: wanted(add_eos, vocabulary.eos, keys::EOS)?,
            is_open: false,
            separator: wanted(add_separator, separator.or(vocabulary.eos), keys::SEPARATOR)?,
            template: template.map(String::from),
        })
    }

    fn pair(&self, [first, second]: [Vec<u32>; 2]) -> (Vec<u32>, usize) {
        let Self { start, end, separator, .. } = self;
        let mut ids: Vec<u32> = start.iter().chain(&first).chain(end).chain(separator).copied().collect();
        let boundary = ids.len();
        ids.extend(second.iter().chain(end));
        (ids, boundary)
    }
}

impl Tokenizer {
    /// Starts `ids` with BOS if the model wants one and they lack it.
    pub fn with_bos(&self, mut ids: Vec<u32>) -> Vec<u32> {
        if let Some(bos) = self.frame.start.filter(|bos| ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        ids
    }

    /// Ends `ids` with EOS if the model wants one after a whole text and they lack it.
    pub fn with_eos(&self, mut ids: Vec<u32>) -> Vec<u32> {
        // BOS and EOS may be the same token.
        let text = ids.get(usize::from(self.adds_bos())..).unwrap_or_default();
        ids.extend(self.frame.end.filter(|end| text.last() != Some(end)));
        ids
    }

    /// Two plain texts as one input, such as a reranker's query and document, and the index at which the second
    /// segment starts. A prompt from `tokenizer.chat_template.rerank` is all one segment.
    pub fn encode_pair(&self, first: &str, second: &str) -> (Vec<u32>, usize) {
        match &self.frame.template {
            Some(template) => {
                let fill = |text: &str| {
                    let around_queries = text.split(QUERY).map(|text| text.replace(DOCUMENT, second));
                    around_queries.collect::<Vec<_>>().join(first)
                };
                let ids =
                    self.encode_parts(self.split_at_controls(template).map(|(text, id)| (fill(text), id)));
                let len = ids.len();
                (ids, len)
            }
            None => self.frame.pair([first, second].map(|text| self.encode(text, EncodeOptions::default()))),
        }
    }

    /// The same, with the second text cut to `second_most` tokens, and then the longer of the two cut until the whole has
    /// `most`, as transformers does. It has more only if the frame alone does.
    pub fn encode_pair_within(
        &self,
        first: &str,
        second: &str,
        second_most: usize,
        most: usize,
    ) -> (Vec<u32>, usize) {
        let [mut first, mut second] = [first, second].map(|text| self.encode(text, EncodeOptions::default()));
        second.truncate(second_most);
        let mut room = most.saturating_sub(self.encode_pair("", "").0.len());
        loop {
            let (shorter, longer) = if first.len() > second.len() {
                (&mut second, &mut first)
            } else {
                (&mut first, &mut second)
            };
            shorter.truncate(room / 2);
            longer.truncate(room - shorter.len());
            if self.frame.template.is_none() {
                return self.frame.pair([first, second]);
            }
            // Within a prompt, the texts may take a few tokens more than alone.
            let [query, document] = [&first, &second].map(|ids| self.decode(ids, DecodeOptions::WHOLE));
            let pair = self.encode_pair(&query, &document);
            if pair.0.len() <= most || room == 0 {
                return pair;
            }
            room = room.saturating_sub(pair.0.len() - most);
        }
    }

    /// Stops [`Self::encode`] adding EOS. Fine-tunes often keep that setting from training, and it would end a prompt.
    pub fn leave_texts_open(&mut self) {
        self.frame.is_open = true;
    }
}
