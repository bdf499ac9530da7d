//! Writes the tokens, their kinds, scores and merges, as each kind of tokenizer has them in GGUF.

use std::borrow::Cow;

use kvern_files::{Metadata, Strings};

use super::file::TokenizerFile;
use crate::tokenizer::spaces::SPACE;
use crate::tokenizer::vocabulary::Kind;
use crate::{Result, keys};

/// What llama.cpp's converter gives a token that SentencePiece did not score.
const ADDED_SCORE: f32 = -1000.0;

/// Gemma 4's marks within an answer. llama.cpp's parsers see them only if they are not control tokens.
const GEMMA_4_VISIBLE: &[&str] = &[
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// `model` is the tokenizer's name in GGUF, and `size` the number of embeddings. Returns the number of tokens.
pub fn import(
    file: &TokenizerFile,
    model: &str,
    size: Option<usize>,
    metadata: &mut Metadata,
) -> Result<usize> {
    let is_sentence_piece = [keys::SENTENCE_PIECE, keys::GEMMA_4].contains(&model);
    let mut tokens = file.tokens(size.unwrap_or(0), is_sentence_piece)?;
    let mut scores = match file.model.merges {
        Some(_) => import_merges(file, tokens.len(), metadata)?,
        None => file.model.vocab.scores.clone(),
    };
    scores.resize(tokens.len(), ADDED_SCORE);

    // Gemma 3's image token, and the padding token of many fine-tunes, have no embedding.
    let is_spare = |token: &Option<(&str, Kind)>| token.is_none_or(|(_, kind)| kind == Kind::Control);
    if let Some(size) = size.filter(|&size| tokens[size..].iter().all(is_spare)) {
        tokens.truncate(size);
        scores.truncate(size);
    }
    let unknown = file.unknown().filter(|_| model == keys::UNIGRAM);
    let (mut spellings, mut kinds) = (Strings::default(), Vec::with_capacity(tokens.len()));
    for (token, id) in tokens.iter().zip(0..) {
        let (spelling, kind) = match *token {
            Some((spelling, _)) if Some(id) == unknown => (spelling.into(), Kind::Unknown),
            Some((spelling, kind)) => respell(model, spelling, kind),
            None => (format!("[PAD{id}]").into(), Kind::Unused),
        };
        spellings.push(&spelling);
        kinds.push(kind as i32);
    }
    metadata.insert(keys::TOKENS, spellings);
    metadata.insert(keys::TOKEN_TYPES, kinds);
    if is_sentence_piece || model == keys::UNIGRAM {
        metadata.insert(keys::SCORES, scores);
    }
    Ok(tokens.len())
}

fn respell<'a>(model: &str, spelling: &'a str, kind: Kind) -> (Cow<'a, str>, Kind) {
    let is_space_run = || spelling != SPACE && spelling.trim_start_matches(SPACE).is_empty();
    match (model, kind) {
        (keys::WORD_PIECE, Kind::Normal | Kind::UserDefined) => match spelling.strip_prefix("##") {
            Some(rest) => (rest.into(), kind),
            None => ([SPACE, spelling].concat().into(), kind),
        },
        (keys::SENTENCE_PIECE, Kind::UserDefined) if is_space_run() => {
            (spelling.replace(SPACE, " ").into(), kind)
        }
        // Its merges make these, and need their spelling.
        (keys::GEMMA_4, Kind::UserDefined) if is_space_run() => (spelling.into(), Kind::Normal),
        (keys::GEMMA_4, Kind::Control) if GEMMA_4_VISIBLE.contains(&spelling) => {
            (spelling.into(), Kind::UserDefined)
        }
        _ => (spelling.into(), kind),
    }
}

/// Returns the scores that other readers of GGUF need for SentencePiece: the earlier a token is made, the higher.
fn import_merges(file: &TokenizerFile, len: usize, metadata: &mut Metadata) -> Result<Vec<f32>> {
    let mut scores = vec![f32::MIN; len];
    let mut merges = Strings::default();
    for merge in file.merges() {
        let (left, right, id) = merge?;
        scores[id as usize] = scores[id as usize].max(-(merges.len() as f32));
        merges.push(&[left, " ", right].concat());
    }
    metadata.insert(keys::MERGES, merges);
    Ok(scores)
}
