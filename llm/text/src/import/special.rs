//! Writes which tokens begin, end, part and pad texts, and which of them are added to every text.

use kvern_files::Metadata;
use serde_json::Value as Json;

use super::file::{AddedToken, TokenizerFile};
use super::pipeline::{steps, unsupported_step};
use crate::{Error, Result, keys};

/// The tokens that the post-processor adds.
#[derive(Default)]
struct Additions<'a> {
    start: Option<&'a str>,
    end: Option<&'a str>,
    /// Whether the texts of a pair have one more token between them than `end`.
    separates: bool,
}

impl<'a> Additions<'a> {
    fn of(post_processor: &'a Json) -> Result<Self> {
        let mut additions = Self::default();
        for step in steps(post_processor) {
            match step["type"].as_str() {
                Some("ByteLevel") => {}
                Some(name @ ("BertProcessing" | "RobertaProcessing")) => {
                    let [start, end] = ["cls", "sep"].map(|field| step[field][0].as_str());
                    additions = Self { start, end, separates: name == "RobertaProcessing" };
                }
                Some("TemplateProcessing") => {
                    additions =
                        Self::of_template(step).ok_or_else(|| unsupported_step("post-processor", step))?;
                }
                _ => return Err(unsupported_step("post-processor", step)),
            }
        }
        Ok(additions)
    }

    fn of_template(step: &'a Json) -> Option<Self> {
        // A text is `None`.
        let pieces = |form: &str| -> Vec<_> {
            let pieces = step[form].as_array().into_iter().flatten();
            pieces.map(|piece| piece["SpecialToken"]["id"].as_str()).collect()
        };
        let (start, end) = match pieces("single")[..] {
            // Whoever transcribes writes Whisper's opening, which depends on the language.
            [None] | [Some("<|startoftranscript|>"), ..] => (None, None),
            [start @ Some(_), None] => (start, None),
            [None, end @ Some(_)] => (None, end),
            [start @ Some(_), None, end @ Some(_)] => (start, end),
            _ => return None,
        };
        Some(Self {
            start,
            end,
            separates: end.is_some() && pieces("pair").windows(2).any(|two| two == [end; 2]),
        })
    }
}

fn number(value: &Json) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// `by_id` are the files that give tokens by number. `config` gives them by name, and comes first. Tokens
/// past the vocabulary's `len`, which the model can neither read nor write, are left out.
pub fn import(
    file: &TokenizerFile,
    config: &Json,
    by_id: &[&Json],
    len: usize,
    metadata: &mut Metadata,
) -> Result<()> {
    let exists = |id: &u32| (*id as usize) < len;
    let named = |file_name, name: Option<&str>| {
        let missing =
            |name| Error::File { file: file_name, cause: format!("{name:?} is not in the vocabulary") };
        name.map(|name| file.id(name).ok_or_else(|| missing(name))).transpose()
    };
    let name = |field: &str| config[field].as_str().or(config[field]["content"].as_str());
    let configured = |field| named("tokenizer_config.json", name(field));
    let numbered = |field: &str| -> Vec<u32> {
        let values = by_id.iter().map(|json| &json[field]);
        let ids =
            values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.filter_map(number).filter(exists).collect()
    };
    // kvern neither pads nor masks, so a name that the vocabulary lacks is no fault.
    let optional = |field| file.id(name(field)?);

    let additions = Additions::of(&file.post_processor)?;
    let (start, end) = (named("tokenizer.json", additions.start)?, named("tokenizer.json", additions.end)?);
    let bos = start.or(configured("bos_token")?).or(numbered("bos_token_id").first().copied());
    let mut endings = numbered("eos_token_id");
    let own_eos = configured("eos_token")?.or(endings.first().copied());
    // The token that is added must be EOS. Qwen 3's embedder has another, which then ends turns.
    let eos = end.or(own_eos);
    for (key, id) in [
        (keys::BOS, bos),
        (keys::EOS, eos),
        (keys::EOT, own_eos.filter(|_| own_eos != eos)),
        (keys::UNKNOWN, file.unknown()),
        (keys::SEPARATOR, end.filter(|_| start.is_some())),
        (keys::PADDING, optional("pad_token").or(numbered("pad_token_id").first().copied())),
        (keys::MASK, optional("mask_token")),
    ] {
        if let Some(id) = id.filter(exists) {
            metadata.insert(key, id);
        }
    }
    metadata.insert(keys::ADD_BOS, start.is_some() || (bos.is_some() && config["add_bos_token"] == true));
    metadata.insert(keys::ADD_EOS, end.is_some() || (eos.is_some() && config["add_eos_token"] == true));
    metadata.insert(keys::ADD_SEPARATOR, additions.separates);

    endings.retain(|&id| Some(id) != eos);
    let added = |wanted: fn(&AddedToken) -> bool| -> Vec<u32> {
        file.added_tokens.iter().filter(|token| wanted(token)).map(|token| token.id).filter(exists).collect()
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
