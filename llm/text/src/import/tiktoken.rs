//! Kimi's `tiktoken.model`, read as the `tokenizer.json` that would mean the same.

use kvern_files::Metadata;
use serde_json::Value as Json;

use super::file::{AddedToken, TokenizerFile, configured_tokens};
use super::ranks::Ranks;
use crate::tokenizer::families::KIMI;
use crate::{Error, Result};

const FILE: &str = "tiktoken.model";
/// The file holds no pattern. That is in the code of this class, which comes with Moonshot's models.
const CLASS: &str = "TikTokenTokenizer";

/// Writes the keys for what comes before the merging, and returns the tokens. The special ones are in `config`.
pub fn import(text: &str, config: &Json, metadata: &mut Metadata) -> Result<TokenizerFile<'static>> {
    if config["tokenizer_class"] != CLASS {
        return Err(Error::Unsupported(format!("a {FILE} whose tokenizer_class is not Kimi's {CLASS}")));
    }
    let lines =
        text.trim_start_matches('\u{FEFF}').lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let tokens = lines.map(|(line, number)| {
        let cause = || format!("line {number} is not a token in Base64 and its rank");
        token(line).ok_or_else(|| Error::File { file: FILE, cause: cause() })
    });
    let ranks = Ranks { file: FILE, tokens: tokens.collect::<Result<_>>()?, first_id: 0, pattern: KIMI };
    let mut file = ranks.import(metadata)?;
    file.added_tokens =
        configured_tokens(config)?.into_iter().map(|(id, token)| AddedToken { id, ..token }).collect();
    file.check_added_tokens()?;
    Ok(file)
}

fn token(line: &str) -> Option<(u32, &str)> {
    let (bytes, rank) = line.trim().split_once(char::is_whitespace)?;
    Some((rank.trim().parse().ok()?, bytes))
}
