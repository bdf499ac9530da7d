//! SentencePiece's own `tokenizer.model`, read as the `tokenizer.json` that would mean the same.

use std::collections::BTreeMap;

use kvern_files::Metadata;
use serde::Deserialize;
use serde_json::Value as Json;

use super::borrowed::Text;
use super::file::{self, AddedToken, TokenizerFile};
use super::protobuf::Message;
use crate::tokenizer::vocabulary::Kind;
use crate::{Error, Result, keys};

// The numbers of the fields in sentencepiece_model.proto: of the model, a piece, the trainer and the normalizer.
const PIECES: u64 = 1;
const TRAINER: u64 = 2;
const NORMALIZER: u64 = 3;

const SPELLING: u64 = 1;
const SCORE: u64 = 2;
const KIND: u64 = 3;

const MODEL_TYPE: u64 = 3;
const SPACE_AS_SUFFIX: u64 = 24;

const CHARACTER_MAP: u64 = 2;
const ADD_SPACE_PREFIX: u64 = 3;
const REMOVE_EXTRA_SPACES: u64 = 4;
const ESCAPE_SPACES: u64 = 5;

/// The value of [`MODEL_TYPE`].
const BPE: u64 = 2;

/// Writes the keys for what comes before the merging, and returns the tokens. More are in `added`, which is
/// `added_tokens.json`, and in `config`.
pub fn import<'a>(
    bytes: &'a [u8],
    added: Option<&str>,
    config: &Json,
    metadata: &mut Metadata,
) -> Result<TokenizerFile<'a>> {
    let damaged = || Error::File { file: "tokenizer.model", cause: diagnose(bytes).into() };
    let model = Message::parse(bytes).ok_or_else(damaged)?;
    let part = |number| model.bytes(number).and_then(Message::parse).ok_or_else(damaged);
    let (trainer, normalizer) = (part(TRAINER)?, part(NORMALIZER)?);
    let is_on = |number| normalizer.integer(number) != Some(0);
    let features = [
        ("a model other than BPE", trainer.integer(MODEL_TYPE) != Some(BPE)),
        ("treat_whitespace_as_suffix", trainer.integer(SPACE_AS_SUFFIX).is_some_and(|on| on != 0)),
        ("a normalization rule", normalizer.bytes(CHARACTER_MAP).is_some_and(|map| !map.is_empty())),
        ("remove_extra_whitespaces", is_on(REMOVE_EXTRA_SPACES)),
        ("a lack of escape_whitespaces", !is_on(ESCAPE_SPACES)),
    ];
    if let Some((name, _)) = features.iter().find(|(_, used)| *used) {
        return Err(Error::Unsupported(format!("{name} in tokenizer.model")));
    }
    metadata.insert(keys::PRE, "default");
    metadata.insert(
        keys::ADD_SPACE_PREFIX,
        config["add_prefix_space"].as_bool().unwrap_or(is_on(ADD_SPACE_PREFIX)),
    );

    let mut file = TokenizerFile::default();
    let mut whole = BTreeMap::new();
    for (piece, id) in model.repeated(PIECES).zip(0..) {
        let (spelling, score, kind) = read_piece(piece).ok_or_else(damaged)?;
        file.model.vocab.scores.push(score);
        if kind != Kind::Unused {
            file.model.vocab.ids.insert(Text(spelling.into()), id);
        }
        if kind == Kind::Unknown {
            file.model.unk_id = Some(id);
        }
        if kind.is_control() || kind == Kind::UserDefined {
            whole.insert(id, AddedToken::new(spelling, kind.is_control()));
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

fn read_piece(bytes: &[u8]) -> Option<(&str, f32, Kind)> {
    let piece = Message::parse(bytes)?;
    let score = f32::from_le_bytes(piece.bytes(SCORE).unwrap_or(&[0; 4]).try_into().ok()?);
    let kind =
        piece.integer(KIND).map_or(Some(Kind::Normal), |kind| Kind::from_number(kind.try_into().ok()?))?;
    Some((str::from_utf8(piece.bytes(SPELLING)?).ok()?, score, kind))
}

fn configured_tokens(config: &Json) -> Result<BTreeMap<u32, AddedToken>> {
    let invalid = |error| Error::File {
        file: "tokenizer_config.json",
        cause: format!("added_tokens_decoder: {error}"),
    };
    Ok(Option::deserialize(&config["added_tokens_decoder"]).map_err(invalid)?.unwrap_or_default())
}

fn diagnose(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(b"version https://git-lfs") {
        "it is a Git LFS pointer; git lfs pull fetches the file"
    } else {
        "it is cut short, or is not SentencePiece's; a tokenizer.json would be read in its place"
    }
}
