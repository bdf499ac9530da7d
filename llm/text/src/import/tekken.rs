//! Mistral's `tekken.json`, read as the `tokenizer.json` that would mean the same.

use kvern_files::Metadata;
use serde::Deserialize;
use serde_json::json;

use super::borrowed::Text;
use super::file::{self, AddedToken, TokenizerFile};
use super::ranks::Ranks;
use crate::{Error, Result, keys};

const FILE: &str = "tekken.json";
/// Published files have 1000.
const MAX_SPECIAL_TOKENS: u32 = 1 << 16;

/// The special tokens of files up to version 7, which do not list them. They are those of mistral-common.
const EARLY_SPECIAL_TOKENS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] \
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] \
    [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

#[derive(Deserialize)]
struct Tekken<'a> {
    config: Config,
    #[serde(borrow)]
    vocab: Vec<Token<'a>>,
    special_tokens: Option<Vec<SpecialToken>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    version: String,
    /// Tokens past this many ids are not used.
    default_vocab_size: u32,
    /// These take the first ids.
    default_num_special_tokens: u32,
}

#[derive(Deserialize)]
struct Token<'a> {
    rank: u32,
    #[serde(borrow)]
    token_bytes: Text<'a>,
}

#[derive(Deserialize)]
struct SpecialToken {
    rank: u32,
    token_str: String,
}

/// Writes the keys for what comes before the merging, and returns the tokens.
pub fn import(text: &str, metadata: &mut Metadata) -> Result<TokenizerFile<'static>> {
    let tekken: Tekken = file::parse(FILE, text)?;
    let added_tokens = tekken.special_tokens()?;
    let Config { pattern, default_vocab_size: size, default_num_special_tokens: first_id, .. } =
        &tekken.config;
    let used = size.checked_sub(*first_id).and_then(|len| tekken.vocab.get(..len as usize));
    let used = used.ok_or_else(|| invalid("default_vocab_size does not fit its tokens"))?;
    let tokens = used.iter().map(|token| (token.rank, &*token.token_bytes.0)).collect();

    let mut file = Ranks { file: FILE, tokens, first_id: *first_id, pattern }.import(metadata)?;
    file.added_tokens = added_tokens;
    file.model.unk_id = file.id("<unk>");
    file.post_processor =
        json!({ "type": "TemplateProcessing", "single": [{ "SpecialToken": { "id": "<s>" } }, {}] });
    let eos = file.id("<s>").and(file.id("</s>")).ok_or_else(|| invalid("it lacks <s> or </s>"))?;
    metadata.insert(keys::EOS, eos);
    Ok(file)
}

impl Tekken<'_> {
    fn special_tokens(&self) -> Result<Vec<AddedToken>> {
        let listed: Vec<(u32, &str)> = match &self.special_tokens {
            Some(tokens) => tokens.iter().map(|token| (token.rank, &*token.token_str)).collect(),
            None if ["v1", "v2", "v3", "v7"].contains(&&*self.config.version) => {
                (0..).zip(EARLY_SPECIAL_TOKENS.split_whitespace()).collect()
            }
            None => return Err(invalid("it lists no special_tokens, though its version must")),
        };
        let count = self.config.default_num_special_tokens;
        if count > MAX_SPECIAL_TOKENS || listed.iter().any(|&(id, _)| id >= count) {
            return Err(invalid(
                "default_num_special_tokens is too large, or too small for its special tokens",
            ));
        }
        let mut spellings: Vec<String> = (0..count).map(|id| format!("<SPECIAL_{id}>")).collect();
        listed.into_iter().for_each(|(id, spelling)| spellings[id as usize] = spelling.into());
        Ok((0..)
            .zip(spellings)
            .map(|(id, spelling)| AddedToken { id, ..AddedToken::new(&spelling, true) })
            .collect())
    }
}

fn invalid(cause: &str) -> Error {
    Error::File { file: FILE, cause: cause.into() }
}
