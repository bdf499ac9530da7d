//! Turns Hugging Face's tokenizer files into the GGUF keys that mean the same.

mod borrowed;
mod file;
mod pipeline;

use kvern_files::{Metadata, Strings};
use serde_json::Value as Json;

use crate::tokenizer::vocabulary::Kind;
use crate::{Error, Result, keys};
use file::{AddedToken, TokenizerFile};

/// The text of the files in a model's folder that describe its tokenizer.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenizerFiles<'a> {
    /// `tokenizer.json`.
    pub tokenizer: &'a str,
    /// `tokenizer_config.json`: the special tokens, and often the chat template.
    pub tokenizer_config: Option<&'a str>,
    /// `chat_template.jinja`, which wins over a template in `tokenizer_config.json`.
    pub chat_template: Option<&'a str>,
    /// `config.json`: the vocabulary is padded to its `vocab_size`, and its `eos_token_id` ends generation.
    pub model_config: Option<&'a str>,
    /// `generation_config.json`: its `eos_token_id` ends generation.
    pub generation_config: Option<&'a str>,
}

/// Writes the `tokenizer.*` keys for a byte-level or SentencePiece-style BPE tokenizer.
///
/// A model, normalizer, pre-tokenizer or option that would give other ids is refused by name.
pub fn import_tokenizer(files: &TokenizerFiles, metadata: &mut Metadata) -> Result<()> {
    let parse = |name, text: Option<&str>| text.map_or(Ok(Json::Null), |text| file::parse(name, text));
    let file = TokenizerFile::parse(files.tokenizer)?;
    let config = parse("tokenizer_config.json", files.tokenizer_config)?;
    let model = parse("config.json", files.model_config)?;
    let model = if model["text_config"]["vocab_size"].is_u64() { &model["text_config"] } else { &model };
    let generation = parse("generation_config.json", files.generation_config)?;

    let (normalizers, pre_tokenizers) =
        (pipeline::steps(&file.normalizer), pipeline::steps(&file.pre_tokenizer));
    let is_byte_level = pre_tokenizers.iter().any(|step| step["type"] == "ByteLevel");
    if is_byte_level {
        pipeline::import_byte_level(&normalizers, &pre_tokenizers, metadata)?;
        metadata.insert(keys::IGNORE_MERGES, file.model.ignore_merges);
    } else {
        pipeline::import_sentence_piece(&normalizers, &pre_tokenizers, metadata)?;
    }
    import_vocabulary(&file, model["vocab_size"].as_u64().unwrap_or(0) as usize, !is_byte_level, metadata)?;
    import_special_tokens(&file, &config, &[&generation, model], metadata)?;
    if let Some(template) = files.chat_template.or_else(|| default_template(&config["chat_template"])) {
        metadata.insert(keys::CHAT_TEMPLATE, template);
    }
    Ok(())
}

fn import_vocabulary(
    file: &TokenizerFile,
    min_len: usize,
    sentence_piece: bool,
    metadata: &mut Metadata,
) -> Result<()> {
    let tokens = file.tokens(min_len, sentence_piece)?;
    let mut spellings = Strings::default();
    for (id, token) in tokens.iter().enumerate() {
        match token {
            Some((spelling, _)) => spellings.push(spelling),
            None => spellings.push(&format!("[PAD{id}]")),
        }
    }
    let kinds: Vec<i32> =
        tokens.iter().map(|token| token.map_or(Kind::Unused, |(_, kind)| kind) as i32).collect();
    metadata.insert(keys::TOKENS, spellings);
    metadata.insert(keys::TOKEN_TYPES, kinds);

    // Other readers of GGUF need scores for SentencePiece: the earlier a token is made, the higher.
    let mut scores = vec![f32::MIN; tokens.len()];
    let mut merges = Strings::default();
    for merge in file.merges() {
        let (left, right, id) = merge?;
        scores[id as usize] = scores[id as usize].max(-(merges.len() as f32));
        merges.push(&[left, " ", right].concat());
    }
    metadata.insert(keys::MERGES, merges);
    if sentence_piece {
        metadata.insert(keys::SCORES, scores);
    }
    Ok(())
}

/// `by_id` are the files that give tokens by number. `config` gives them by name, and comes first.
fn import_special_tokens(
    file: &TokenizerFile,
    config: &Json,
    by_id: &[&Json],
    metadata: &mut Metadata,
) -> Result<()> {
    let named = |file_name, name: Option<&str>| {
        let missing =
            |name| Error::File { file: file_name, cause: format!("{name:?} is not in the vocabulary") };
        name.map(|name| file.id(name).ok_or_else(|| missing(name))).transpose()
    };
    let configured = |field: &str| {
        named("tokenizer_config.json", config[field].as_str().or(config[field]["content"].as_str()))
    };
    let numbered = |field: &str| -> Vec<u32> {
        let values = by_id.iter().map(|json| &json[field]);
        let ids =
            values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect()
    };

    let leading = named("tokenizer.json", pipeline::leading_token(&file.post_processor)?)?;
    let bos = leading.or(configured("bos_token")?).or(numbered("bos_token_id").first().copied());
    let mut endings = numbered("eos_token_id");
    let eos = configured("eos_token")?.or(endings.first().copied());
    let unknown = file.model.unk_token.as_deref().and_then(|name| file.id(name));
    for (key, id) in [(keys::BOS, bos), (keys::EOS, eos), (keys::UNKNOWN, unknown)] {
        if let Some(id) = id {
            metadata.insert(key, id);
        }
    }
    metadata.insert(keys::ADD_BOS, leading.is_some() || (bos.is_some() && config["add_bos_token"] == true));

    endings.retain(|&id| Some(id) != eos);
    let added = |wanted: fn(&AddedToken) -> bool| -> Vec<u32> {
        file.added_tokens.iter().filter(|token| wanted(token)).map(|token| token.id).collect()
    };
    let (strip_left, strip_right) = (added(|token| token.lstrip), added(|token| token.rstrip));
    for (key, mut ids) in
        [(keys::EOS_LIST, endings), (keys::STRIP_LEFT, strip_left), (keys::STRIP_RIGHT, strip_right)]
    {
        ids.sort_unstable();
        ids.dedup();
        if !ids.is_empty() {
            metadata.insert(key, ids);
        }
    }
    Ok(())
}

/// A template is a string, or a list of named ones.
fn default_template(templates: &Json) -> Option<&str> {
    match templates.as_array() {
        Some(list) => list.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        None => templates.as_str(),
    }
}
