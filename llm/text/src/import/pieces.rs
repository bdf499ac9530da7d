//! SentencePiece's own `tokenizer.model`, read as the `tokenizer.json` that would mean the same.

use std::collections::BTreeMap;

use kvern_files::Metadata;
use prost::Message;
use serde_json::Value as Json;

use super::borrowed::Text;
use super::file::{self, AddedToken, TokenizerFile, configured_tokens};
use super::model_proto::{BPE, ModelProto};
use crate::tokenizer::vocabulary::Kind;
use crate::{Error, Result, keys};

/// Writes the keys for what comes before the merging, and returns the tokens. More are in `added`, which is
/// `added_tokens.json`, and in `config`.
pub fn import(
    bytes: &[u8],
    added: Option<&str>,
    config: &Json,
    metadata: &mut Metadata,
) -> Result<TokenizerFile<'static>> {
    let damaged = || Error::File { file: "tokenizer.model", cause: diagnose(bytes).into() };
    let Ok(ModelProto { pieces, trainer_spec: Some(trainer), normalizer_spec: Some(normalizer) }) =
        ModelProto::decode(bytes)
    else {
        return Err(damaged());
    };
    let features = [
        ("a model other than BPE", trainer.model_type != BPE),
        ("treat_whitespace_as_suffix", trainer.treat_whitespace_as_suffix),
        ("a normalization rule", !normalizer.precompiled_charsmap.is_empty()),
        ("remove_extra_whitespaces", normalizer.remove_extra_whitespaces()),
        ("a lack of escape_whitespaces", !normalizer.escape_whitespaces()),
    ];
    if let Some((name, _)) = features.iter().find(|(_, used)| *used) {
        return Err(Error::Unsupported(format!("{name} in tokenizer.model")));
    }
    metadata.insert(keys::PRE, "default");
    metadata.insert(
        keys::ADD_SPACE_PREFIX,
        config["add_prefix_space"].as_bool().unwrap_or(normalizer.add_dummy_prefix()),
    );

    let mut file = TokenizerFile::default();
    let mut whole = BTreeMap::new();
    for (piece, id) in pieces.into_iter().zip(0..) {
        let kind = Kind::from_number(piece.kind()).ok_or_else(damaged)?;
        let spelling = piece.spelling.ok_or_else(damaged)?;
        file.model.vocab.scores.push(piece.score);
        if kind == Kind::Unknown {
            file.model.unk_id = Some(id);
        }
        if kind.is_control() || kind == Kind::UserDefined {
            whole.insert(id, AddedToken::new(&spelling, kind.is_control()));
        }
        if kind != Kind::Unused {
            file.model.vocab.ids.insert(Text(spelling.into()), id);
        }
    }
    let added: BTreeMap<String, u32> = file::parse("added_tokens.json", added.unwrap_or("{}"))?;
    for (spelling, id) in added {
        whole.entry(id).or_insert_with(|| AddedToken::new(&spelling, false));
    }
    whole.extend(configured_tokens(config)?);
    file.added_tokens = whole.into_iter().map(|(id, token)| AddedToken { id, ..token }).collect();
    file.check_added_tokens()?;
    Ok(file)
}

fn diagnose(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(b"version https://git-lfs") {
        "it is a Git LFS pointer; git lfs pull fetches the file"
    } else {
        "it is cut short, or is not SentencePiece's; a tokenizer.json would be read in its place"
    }
}
