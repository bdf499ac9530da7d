//! The prompt that asks a code model for what lies between two texts.

use kvern_text::EncodeOptions;

use super::prompts::Prompter;
use crate::{Error, Infill};

/// The prompt, and the tokens that end its answer: a model that starts another file has finished this one.
pub(super) fn prompt(prompter: &Prompter, infill: &Infill) -> Result<(Vec<u32>, Vec<u32>), Error> {
    let tokenizer = prompter.model.tokenizer();
    let Some(marks) = tokenizer.infill() else {
        return Err(Error::Unsupported("this model's vocabulary has no tokens for filling in the middle"));
    };

    // Each text, and the token before it.
    let mut parts: Vec<(Option<u32>, String)> = Vec::new();
    parts.extend(marks.repository.map(|mark| (Some(mark), "project\n".into())));
    for (name, text) in &infill.files {
        let gap = if marks.file_separator.is_some() { "" } else { "\n\n" };
        parts.push((marks.file_separator, format!("{gap}{name}\n{text}")));
    }
    parts.extend(marks.file_separator.map(|mark| (Some(mark), "current\n".into())));
    parts.push((Some(marks.prefix), infill.prefix.clone()));
    parts.push((Some(marks.suffix), infill.suffix.clone()));
    parts.push((Some(marks.middle), String::new()));
    prompter.check_length(parts.iter().map(|(_, text)| text.len()).sum())?;

    let mut tokens = Vec::new();
    for (mark, text) in parts {
        tokens.extend(mark);
        tokens.extend(tokenizer.encode(&text, EncodeOptions::default()));
    }
    let endings = [marks.repository, marks.file_separator, marks.pad].into_iter().flatten();
    Ok((tokenizer.with_bos(tokens), endings.collect()))
}
