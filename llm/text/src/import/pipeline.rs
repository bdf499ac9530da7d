//! Recognises the steps that `tokenizer.json` puts before its model, and writes the keys that mean the same.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_files::Metadata;
use serde_json::Value as Json;

use super::file::{ModelKind, TokenizerFile, invalid};
use crate::tokenizer::families::{DIGIT, FAMILIES, Family, GPT_2, UNNAMED};
use crate::tokenizer::spaces::SPACE;
use crate::tokenizer::words::same_pattern;
use crate::{Error, Result, keys};

/// The steps of a normalizer, pre-tokenizer or post-processor, with every `Sequence` opened.
pub fn steps(part: &Json) -> Vec<&Json> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|list| part[list].as_array()) {
        Some(sequence) => sequence.iter().flat_map(steps).collect(),
        None if part.is_null() => Vec::new(),
        None => vec![part],
    }
}

pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("{what} in tokenizer.json"))
}

pub fn unsupported_step(role: &str, step: &Json) -> Error {
    unsupported(format_args!("the {role} {:.300}", step.to_string()))
}

/// Writes the keys for all that comes before the model, and returns the name of the tokenizer in GGUF.
pub fn import(file: &TokenizerFile, config: &Json, metadata: &mut Metadata) -> Result<&'static str> {
    let (normalizers, pre_tokenizers) = (&steps(&file.normalizer), &steps(&file.pre_tokenizer));
    metadata.insert(keys::PRE, UNNAMED);
    Ok(match file.kind()? {
        ModelKind::Bpe if pre_tokenizers.iter().any(|step| step["type"] == "ByteLevel") => {
            import_byte_level(normalizers, pre_tokenizers, file.model.ignore_merges, metadata)?;
            keys::BYTE_LEVEL
        }
        ModelKind::Bpe => {
            import_sentence_piece(normalizers, pre_tokenizers, metadata)?;
            if file.id("<|turn>").is_some() { keys::GEMMA_4 } else { keys::SENTENCE_PIECE }
        }
        ModelKind::Unigram => {
            import_unigram(normalizers, pre_tokenizers, metadata)?;
            keys::UNIGRAM
        }
        ModelKind::WordPiece => {
            import_word_piece(file, config, metadata)?;
            keys::WORD_PIECE
        }
    })
}

fn import_byte_level(
    normalizers: &[&Json],
    pre_tokenizers: &[&Json],
    ignore_merges: bool,
    metadata: &mut Metadata,
) -> Result<()> {
    if let Some(step) = normalizers.iter().find(|step| step["type"] != "NFC") {
        return Err(unsupported_step("normalizer", step));
    }
    let mut patterns = Vec::new();
    for (index, step) in pre_tokenizers.iter().enumerate() {
        match (step["type"].as_str(), step["pattern"]["Regex"].as_str()) {
            (Some("Split"), Some(pattern)) if keeps_matches_apart(step, pattern) => patterns.push(pattern),
            (Some("Digits"), _) if step["individual_digits"] == true => patterns.push(DIGIT),
            (Some("ByteLevel"), _)
                if step["add_prefix_space"] == false && index + 1 == pre_tokenizers.len() =>
            {
                patterns.extend((step["use_regex"] != false).then_some(GPT_2));
            }
            _ => return Err(unsupported_step("pre-tokenizer", step)),
        }
    }
    let family = family_with(&patterns, ignore_merges);
    let family = family.ok_or_else(|| unsupported_step("pre-tokenizer that splits at", &patterns.into()))?;
    metadata.insert(keys::IGNORE_MERGES, ignore_merges);
    metadata.insert(keys::PRE, family.names[0]);
    metadata.insert(keys::NFC, !normalizers.is_empty());
    Ok(())
}

/// The family that cuts words by these patterns.
pub fn family_with(patterns: &[&str], ignore_merges: bool) -> Option<&'static Family> {
    let alike = FAMILIES.iter().filter(|family| {
        family.patterns.len() == patterns.len()
            && family.patterns.iter().zip(patterns).all(|(a, b)| same_pattern(a, b))
    });
    // Other readers of GGUF know this switch only from the name.
    let family = alike.clone().find(|family| family.ignore_merges == ignore_merges);
    family.or_else(|| alike.clone().next())
}

fn keeps_matches_apart(split: &Json, pattern: &str) -> bool {
    // Removing what does not match comes to the same, where every character matches something.
    let matches_everything = pattern.contains(r"[^\s\p{L}\p{N}]+");
    split["behavior"] == "Isolated"
        || (split["behavior"] == "Removed" && split["invert"] == true && matches_everything)
}

fn import_sentence_piece(
    normalizers: &[&Json],
    pre_tokenizers: &[&Json],
    metadata: &mut Metadata,
) -> Result<()> {
    let (mut prepends, mut replaces, mut nfc) = (false, false, false);
    for step in normalizers {
        match step["type"].as_str() {
            Some("NFC") => nfc = true,
            Some("Prepend") if step["prepend"] == SPACE => prepends = true,
            Some("Replace") if step["pattern"]["String"] == " " && step["content"] == SPACE => {
                replaces = true
            }
            _ => return Err(unsupported_step("normalizer", step)),
        }
    }
    let mut scheme = None;
    for step in pre_tokenizers {
        match step["type"].as_str() {
            Some("Metaspace") if step["replacement"] == SPACE && step["split"] == false => {
                scheme = Some(prepend_scheme(step));
            }
            // Gemma splits at spaces, of which none is left by then.
            Some("Split") if replaces && step["pattern"]["String"] == " " && step["invert"] != true => {}
            _ => return Err(unsupported_step("pre-tokenizer", step)),
        }
    }
    if !replaces && scheme.is_none() {
        return Err(unsupported("a BPE model with neither a ByteLevel nor a Metaspace step"));
    }
    metadata.insert(keys::NFC, nfc);
    metadata.insert(keys::ADD_SPACE_PREFIX, prepends || scheme.is_some_and(|scheme| scheme != "never"));
    if let Some(scheme) = scheme.filter(|_| !prepends) {
        metadata.insert(keys::PREPEND_SCHEME, scheme);
    }
    Ok(())
}

fn prepend_scheme(metaspace: &Json) -> &str {
    let older = if metaspace["add_prefix_space"] == false { "never" } else { "always" };
    metaspace["prepend_scheme"].as_str().unwrap_or(older)
}

/// Each version of transformers has had its own steps for SentencePiece's removal of extra spaces.
fn import_unigram(normalizers: &[&Json], pre_tokenizers: &[&Json], metadata: &mut Metadata) -> Result<()> {
    let (mut collapses, mut scheme) = (false, None);
    for (index, step) in normalizers.iter().enumerate() {
        let is_space = step["content"] == " " || step["content"] == SPACE;
        match (step["type"].as_str(), step["precompiled_charsmap"].as_str()) {
            (Some("Precompiled"), Some(map)) if index == 0 => {
                let damaged = |error| invalid(format!("precompiled_charsmap is not Base64: {error}"));
                metadata.insert(keys::CHARACTER_MAP, BASE64_STANDARD.decode(map).map_err(damaged)?);
            }
            (Some("Replace"), _) if step["pattern"]["Regex"] == " {2,}" && is_space => collapses = true,
            (Some("Strip"), _) if normalizers.last().is_some_and(|last| last["type"] == "Replace") => {}
            _ => return Err(unsupported_step("normalizer", step)),
        }
    }
    for step in pre_tokenizers {
        match step["type"].as_str() {
            Some("WhitespaceSplit") => collapses = true,
            Some("Metaspace") if step["replacement"] == SPACE => scheme = Some(prepend_scheme(step)),
            _ => return Err(unsupported_step("pre-tokenizer", step)),
        }
    }
    let scheme = scheme.ok_or_else(|| unsupported("a Unigram model with no Metaspace step"))?;
    metadata.insert(keys::REMOVE_EXTRA_SPACES, collapses);
    metadata.insert(keys::ADD_SPACE_PREFIX, scheme != "never");
    metadata.insert(keys::PREPEND_SCHEME, scheme);
    Ok(())
}

/// As in transformers, the settings in `tokenizer_config.json` win over the normalizer's own.
fn import_word_piece(file: &TokenizerFile, config: &Json, metadata: &mut Metadata) -> Result<()> {
    let normalizer = &file.normalizer;
    let setting = |name: &str, own: &str| config[name].as_bool().or(normalizer[own].as_bool());
    if normalizer["type"] != "BertNormalizer" || normalizer["clean_text"] == false {
        return Err(unsupported_step("normalizer", normalizer));
    }
    if setting("tokenize_chinese_chars", "handle_chinese_chars") == Some(false) {
        return Err(Error::Unsupported("WordPiece without tokenize_chinese_chars".into()));
    }
    if file.pre_tokenizer["type"] != "BertPreTokenizer" {
        return Err(unsupported_step("pre-tokenizer", &file.pre_tokenizer));
    }
    let lowercase = setting("do_lower_case", "lowercase").unwrap_or(true);
    metadata.insert(keys::LOWERCASE, lowercase);
    metadata.insert(keys::STRIP_ACCENTS, setting("strip_accents", "strip_accents").unwrap_or(lowercase));
    Ok(())
}
