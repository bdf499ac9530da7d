//! Vocabularies as tiktoken keeps them: `tekken.json`, or else `tiktoken.model`. The input is also the text.

use kvern_text::TokenizerFiles;
use serde_json::{Value, json};

use super::tokenizer::check;

const PATTERN: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const KIMI: &str =
    r#"{"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {"9": {"content": "[EOS]"}}}"#;
/// `a`, `b`, `ab`, `aba` and a byte that is no UTF-8.
const TOKENS: [&str; 5] = ["YQ==", "Yg==", "YWI=", "YWJh", "/w=="];

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let files = match input.first() {
        Some(b'{') => TokenizerFiles { tekken: Some(&text), ..Default::default() },
        _ => TokenizerFiles { tiktoken: Some(&text), tokenizer_config: Some(KIMI), ..Default::default() },
    };
    check(&files, &text)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let ranks = || TOKENS.iter().zip(0..);
    let early = json!({
        "config": { "pattern": PATTERN, "version": "v3", "default_vocab_size": 24, "default_num_special_tokens": 20 },
        "vocab": Value::from_iter(ranks().map(|(bytes, rank)| json!({ "rank": rank, "token_bytes": bytes }))),
    });
    let mut later = early.clone();
    later["special_tokens"] = json!([{ "rank": 0, "token_str": "<s>" }, { "rank": 1, "token_str": "</s>" }]);
    let lines: String = ranks().map(|(bytes, rank)| format!("{bytes} {rank}\n")).collect();
    vec![early.to_string().into(), later.to_string().into(), lines.into()]
}
