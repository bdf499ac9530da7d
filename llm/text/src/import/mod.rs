//! Turns Hugging Face's tokenizer files into the GGUF keys that mean the same.

mod borrowed;
mod file;
mod model_proto;
mod pieces;
mod pipeline;
mod ranks;
mod special;
mod tekken;
mod tiktoken;
mod tokens;

use kvern_files::{Metadata, Strings};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::{Error, Result, keys};

/// The contents of the files in a model's folder that describe its tokenizer.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenizerFiles<'a> {
    /// `tokenizer.json`.
    pub tokenizer: &'a str,
    /// SentencePiece's `tokenizer.model`. If it is given, it is read in place of `tokenizer.json`.
    pub sentence_piece: Option<&'a [u8]>,
    /// `added_tokens.json`, which goes with `tokenizer.model`.
    pub added_tokens: Option<&'a str>,
    /// Mistral's `tekken.json`. If it is given, it is read in place of `tokenizer.json`.
    pub tekken: Option<&'a str>,
    /// The same for Kimi's `tiktoken.model`.
    pub tiktoken: Option<&'a str>,
    /// `tokenizer_config.json`: the special tokens, and often the chat template.
    pub tokenizer_config: Option<&'a str>,
    /// `chat_template.jinja`, which wins over a template in `tokenizer_config.json`.
    pub chat_template: Option<&'a str>,
    /// `chat_template.json`, in which multimodal models had it before. It ranks between the two.
    pub processor_template: Option<&'a str>,
    /// `config.json`: the vocabulary is fitted to its `vocab_size`, and its `eos_token_id` ends generation.
    pub model_config: Option<&'a str>,
    /// `generation_config.json`: its `eos_token_id` ends generation, and its `suppress_tokens` are never written.
    pub generation_config: Option<&'a str>,
}

/// Writes the `tokenizer.*` keys for a BPE, Unigram or WordPiece tokenizer, by llama.cpp's conventions.
///
/// A model, normalizer, pre-tokenizer or option that would give other ids is refused by name.
pub fn import_tokenizer(files: &TokenizerFiles, metadata: &mut Metadata) -> Result<()> {
    let parse = |name, text: Option<&str>| text.map_or(Ok(Json::Null), |text| file::parse(name, text));
    let config = parse("tokenizer_config.json", files.tokenizer_config)?;
    let processor = parse("chat_template.json", files.processor_template)?;
    let model = parse("config.json", files.model_config)?;
    let generation = parse("generation_config.json", files.generation_config)?;

    let (name, file) = if let Some(bytes) = files.sentence_piece {
        (keys::SENTENCE_PIECE, pieces::import(bytes, files.added_tokens, &config, metadata)?)
    } else if let Some(text) = files.tekken {
        (keys::BYTE_LEVEL, tekken::import(text, metadata)?)
    } else if let Some(text) = files.tiktoken {
        (keys::BYTE_LEVEL, tiktoken::import(text, &config, metadata)?)
    } else {
        let file = file::parse("tokenizer.json", files.tokenizer)?;
        (pipeline::import(&file, &config, metadata)?, file)
    };
    metadata.insert(keys::MODEL, name);
    let len = tokens::import(&file, name, vocabulary_size(&model), metadata)?;
    special::import(&file, &config, &[&generation, &model, &model["text_config"]], len, metadata)?;
    if name == keys::GEMMA_4 {
        metadata.insert(keys::ADD_BOS, true);
    } else if files.sentence_piece.is_some() && config["add_bos_token"].is_null() {
        // Every reader then adds one.
        metadata.remove(keys::ADD_BOS);
    }
    import_suppressed(&generation["suppress_tokens"], len, metadata)?;
    import_templates(&config["chat_template"], metadata);
    import_templates(&processor["chat_template"], metadata);
    import_templates(&files.chat_template.into(), metadata);
    Ok(())
}

fn vocabulary_size(model: &Json) -> Option<usize> {
    let text = &model["text_config"];
    // Gemma 3's multimodal checkpoints leave it to the default of transformers.
    let usual = (text["model_type"] == "gemma3_text").then_some(262_208);
    text["vocab_size"].as_u64().or(model["vocab_size"].as_u64()).or(usual).map(|size| size as usize)
}

fn import_suppressed(list: &Json, len: usize, metadata: &mut Metadata) -> Result<()> {
    let invalid =
        |error| Error::File { file: "generation_config.json", cause: format!("suppress_tokens: {error}") };
    let mut ids: Vec<i32> = Option::deserialize(list).map_err(invalid)?.unwrap_or_default();
    ids.retain(|id| (0..len as i32).contains(id));
    if !ids.is_empty() {
        metadata.insert(keys::SUPPRESSED, ids);
    }
    Ok(())
}

/// `templates` is one, or a list of named ones.
fn import_templates(templates: &Json, metadata: &mut Metadata) {
    let list = templates.as_array().into_iter().flatten();
    let named = list.filter_map(|entry| entry["name"].as_str().zip(entry["template"].as_str()));
    let mut names = Strings::default();
    for (name, template) in named.chain(templates.as_str().map(|template| ("default", template))) {
        if name == "default" {
            metadata.insert(keys::CHAT_TEMPLATE, template);
        } else {
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            metadata.insert(format!("{}.{name}", keys::CHAT_TEMPLATE), template);
            names.push(&name);
        }
    }
    if !names.is_empty() {
        metadata.insert(keys::TEMPLATE_NAMES, names);
    }
}
