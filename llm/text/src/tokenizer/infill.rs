//! The tokens with which a model fills in the middle of a file.

use kvern_files::Metadata;

use super::vocabulary::{Vocabulary, token_id};
use crate::Result;

/// The tokens that lay out a prompt for filling in the middle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Infill {
    /// Comes before the text ahead of the gap.
    pub prefix: u32,
    /// Comes before the text after the gap.
    pub suffix: u32,
    /// Ends the prompt.
    pub middle: u32,
    /// Comes before the name of the repository.
    pub repository: Option<u32>,
    /// Comes before the name of each file.
    pub file_separator: Option<u32>,
    /// Pads an answer, and so ends it.
    pub pad: Option<u32>,
}

impl Infill {
    /// Each token is named by a key, by that key's older name, or else found by its spelling.
    pub(super) fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Option<Self>> {
        let find = |names: &[&str], spellings: &[&str]| -> Result<Option<u32>> {
            for name in names {
                let id = token_id(metadata, &format!("tokenizer.ggml.{name}_token_id"), vocabulary.len())?;
                if id.is_some() {
                    return Ok(id);
                }
            }
            Ok(spellings.iter().find_map(|spelling| vocabulary.find(spelling)))
        };
        let (Some(prefix), Some(suffix), Some(middle)) = (
            find(
                &["fim_pre", "prefix"],
                &[
                    "<|fim_prefix|>",
                    "<fim_prefix>",
                    "<fim-prefix>",
                    "<｜fim▁begin｜>",
                    "▁<PRE>",
                    "<PRE>",
                    "<|code_prefix|>",
                ],
            )?,
            find(
                &["fim_suf", "suffix"],
                &[
                    "<|fim_suffix|>",
                    "<fim_suffix>",
                    "<fim-suffix>",
                    "<｜fim▁hole｜>",
                    "▁<SUF>",
                    "<SUF>",
                    "<|code_suffix|>",
                ],
            )?,
            find(
                &["fim_mid", "middle"],
                &[
                    "<|fim_middle|>",
                    "<fim_middle>",
                    "<fim-middle>",
                    "<｜fim▁end｜>",
                    "▁<MID>",
                    "<MID>",
                    "<|code_middle|>",
                ],
            )?,
        ) else {
            return Ok(None);
        };
        Ok(Some(Self {
            prefix,
            suffix,
            middle,
            repository: find(&["fim_rep"], &["<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>"])?,
            file_separator: find(&["fim_sep"], &["<|file_sep|>", "<|file_separator|>", "<file_sep>"])?,
            pad: find(&["fim_pad"], &["<|fim_pad|>", "<fim_pad>", "<fim-pad>"])?,
        }))
    }
}
