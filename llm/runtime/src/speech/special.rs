//! The tokens that steer Whisper.

use std::ops::Range;

use kvern_text::Tokenizer;

use crate::Error;

/// The vocabulary of the models that know only English.
const ENGLISH_ONLY: usize = 51_864;

#[derive(Clone)]
pub(super) struct Special {
    /// It follows every token of text.
    pub end: u32,
    pub start: u32,
    /// None for a model that knows only English.
    pub languages: Range<u32>,
    pub translate: u32,
    pub transcribe: u32,
    /// Opens a prompt.
    pub previous: u32,
    pub no_speech: u32,
    /// The timestamp of a window's start. Each token after it is one row of the encoder later.
    pub first_time: u32,
}

impl Special {
    /// Those of a vocabulary whose timestamps start at 100.
    #[cfg(test)]
    pub const TINY: Self = Self {
        end: 90,
        start: 91,
        languages: 0..0,
        translate: 92,
        transcribe: 93,
        previous: 94,
        no_speech: 95,
        first_time: 100,
    };

    pub fn find(tokenizer: &Tokenizer) -> Result<Self, Error> {
        let find = |spelling: &str| {
            tokenizer
                .control(spelling)
                .ok_or_else(|| Error::Model(format!("the model has no control token {spelling}")))
        };
        let (start, translate) = (find("<|startoftranscript|>")?, find("<|translate|>")?);
        let (end, no_timestamps) = (find("<|endoftext|>")?, find("<|notimestamps|>")?);
        if !(end < start
            && start < translate
            && translate < no_timestamps
            && no_timestamps as usize + 1 < tokenizer.len())
        {
            return Err(Error::Model("the model's control tokens are not in Whisper's order".into()));
        }
        Ok(Self {
            end,
            start,
            languages: if tokenizer.len() == ENGLISH_ONLY { 0..0 } else { start + 1..translate },
            translate,
            transcribe: find("<|transcribe|>")?,
            previous: find("<|startofprev|>")?,
            no_speech: no_timestamps - 1,
            first_time: no_timestamps + 1,
        })
    }

    pub fn is_time(&self, token: u32) -> bool {
        token >= self.first_time
    }
}
