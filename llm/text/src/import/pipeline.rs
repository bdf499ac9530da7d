//! Recognises the steps that `tokenizer.json` puts before its model, and writes the keys that mean the same.

use kvern_files::Metadata;
use serde_json::Value as Json;

use crate::tokenizer::families::{DIGIT, FAMILIES, GPT_2};
use crate::tokenizer::sentence_piece::SPACE;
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

fn unsupported_step(role: &str, step: &Json) -> Error {
    unsupported(format_args!("the {role} {:.300}", step.to_string()))
}

pub fn import_byte_level(
    normalizers: &[&Json],
    pre_tokenizers: &[&Json],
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
    let family = FAMILIES.iter().find(|family| {
        family.patterns.len() == patterns.len()
            && family.patterns.iter().zip(&patterns).all(|(a, b)| same_pattern(a, b))
    });
    let family = family.ok_or_else(|| unsupported_step("pre-tokenizer that splits at", &patterns.into()))?;
    metadata.insert(keys::MODEL, keys::BYTE_LEVEL);
    metadata.insert(keys::PRE, family.names[0]);
    metadata.insert(keys::NFC, !normalizers.is_empty());
    Ok(())
}

fn keeps_matches_apart(split: &Json, pattern: &str) -> bool {
    // Removing what does not match comes to the same, where every character matches something.
    let matches_everything = pattern.contains(r"[^\s\p{L}\p{N}]+");
    split["behavior"] == "Isolated"
        || (split["behavior"] == "Removed" && split["invert"] == true && matches_everything)
}

pub fn import_sentence_piece(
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
                scheme = Some(step["prepend_scheme"].as_str().unwrap_or("always"));
            }
            // Gemma splits at spaces, of which none is left by then.
            Some("Split") if replaces && step["pattern"]["String"] == " " && step["invert"] != true => {}
            _ => return Err(unsupported_step("pre-tokenizer", step)),
        }
    }
    if !replaces && scheme.is_none() {
        return Err(unsupported("a BPE model with neither a ByteLevel nor a Metaspace step"));
    }
    metadata.insert(keys::MODEL, keys::SENTENCE_PIECE);
    metadata.insert(keys::PRE, "default");
    metadata.insert(keys::NFC, nfc);
    metadata.insert(keys::ADD_SPACE_PREFIX, prepends || scheme.is_some_and(|scheme| scheme != "never"));
    if let Some(scheme) = scheme.filter(|_| !prepends) {
        metadata.insert(keys::PREPEND_SCHEME, scheme);
    }
    Ok(())
}

/// The token that the post-processor puts before a text, if it has a template and that has one.
pub fn leading_token(post_processor: &Json) -> Result<Option<&str>> {
    let mut leading = None;
    for step in steps(post_processor) {
        match step["type"].as_str() {
            Some("ByteLevel") => {}
            Some("TemplateProcessing") if step["single"][1]["SpecialToken"].is_null() => {
                leading = step["single"][0]["SpecialToken"]["id"].as_str();
            }
            // The text, then an ending: right for training, and never for a prompt.
            Some("TemplateProcessing") if step["single"][0]["Sequence"].is_object() => {}
            _ => return Err(unsupported_step("post-processor", step)),
        }
    }
    Ok(leading)
}
