//! The files of a folder that make its tokenizer.

use std::fs;
use std::path::Path;

use kvern_files::Metadata;
use kvern_store::file_names::{ADDED_PIECES, PIECES, TEKKEN, TEXT_FILES, TIKTOKEN, TOKENIZER, VOCABULARIES};
use kvern_text::TokenizerFiles;

use super::json::read_text;
use crate::error::{Fault, invalid};

/// Those of Gemma and XLM-RoBERTa have about 5 MB.
const MAX_PIECES_BYTES: u64 = 16 << 20;

pub(crate) fn import_tokenizer(folder: &Path, metadata: &mut Metadata) -> Result<(), Fault> {
    let [config, generation, tokenizer, tokenizer_config, template, processor_template] =
        TEXT_FILES.map(|name| read_text(folder, name));
    let tokenizer = tokenizer?;
    let Some(chosen) = VOCABULARIES.into_iter().find(|name| folder.join(name).is_file()) else {
        return invalid!(
            "the folder has no {TOKENIZER} or {PIECES}, nor {TEKKEN} or {TIKTOKEN}; transformers writes the first \
             with the tokenizer's save_pretrained"
        );
    };
    let read_with = |vocabulary, name| if chosen == vocabulary { read_text(folder, name) } else { Ok(None) };
    let pieces = (chosen == PIECES).then(|| read_pieces(folder)).transpose()?;
    let [added_pieces, tekken, tiktoken] =
        [read_with(PIECES, ADDED_PIECES)?, read_with(TEKKEN, TEKKEN)?, read_with(TIKTOKEN, TIKTOKEN)?];
    let [config, generation, tokenizer_config, template, processor_template] =
        [config?, generation?, tokenizer_config?, template?, processor_template?];
    let files = TokenizerFiles {
        tokenizer: tokenizer.as_deref().unwrap_or_default(),
        sentence_piece: pieces.as_deref(),
        added_tokens: added_pieces.as_deref(),
        tekken: tekken.as_deref(),
        tiktoken: tiktoken.as_deref(),
        tokenizer_config: tokenizer_config.as_deref(),
        chat_template: template.as_deref(),
        processor_template: processor_template.as_deref(),
        model_config: config.as_deref(),
        generation_config: generation.as_deref(),
    };
    Ok(kvern_text::import_tokenizer(&files, metadata)?)
}

fn read_pieces(folder: &Path) -> Result<Vec<u8>, Fault> {
    let path = folder.join(PIECES);
    if path.metadata().is_ok_and(|file| file.len() > MAX_PIECES_BYTES) {
        return invalid!("{PIECES} is longer than {} MiB", MAX_PIECES_BYTES >> 20);
    }
    fs::read(path).map_err(|error| Fault::Invalid(format!("{PIECES}: {error}")))
}
