//! `tekken.json` and `tiktoken.model`. Their makers' tokenizers judge the published ones.

use kvern_files::Metadata;
use kvern_text::{Error, TokenizerFiles, import_tokenizer};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

const PATTERN: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
/// `a`, `b`, `c`, `bc`, `ab` and `cab`.
const TOKENS: [&str; 6] = ["YQ==", "Yg==", "Yw==", "YmM=", "YWI=", "Y2Fi"];
const KIMI: &str = r#"{"tokenizer_class": "TikTokenTokenizer", "eos_token": "[EOS]",
    "added_tokens_decoder": {"7": {"content": "[EOS]", "special": true}}}"#;

fn import(files: TokenizerFiles) -> Result<Metadata, Error> {
    let mut metadata = Metadata::default();
    import_tokenizer(&files, &mut metadata).map(|()| metadata)
}

fn tekken(edit: impl FnOnce(&mut Json)) -> Result<Metadata, Error> {
    let vocab = TOKENS.iter().zip(0..).map(|(bytes, rank)| json!({ "rank": rank, "token_bytes": bytes }));
    let mut file = json!({
        "config": { "pattern": PATTERN, "version": "v3", "default_vocab_size": 26, "default_num_special_tokens": 21 },
        "vocab": Json::from_iter(vocab),
    });
    edit(&mut file);
    import(TokenizerFiles { tekken: Some(&file.to_string()), ..Default::default() })
}

fn tiktoken(text: &str, config: &str) -> Result<Metadata, Error> {
    import(TokenizerFiles { tiktoken: Some(text), tokenizer_config: Some(config), ..Default::default() })
}

#[test]
fn tekken_has_its_special_tokens_first_and_only_the_ranks_in_use() {
    let tokenizer = build(&tekken(|_| ()).unwrap());
    assert_eq!(tokenizer.encode("[INST]abc<SPECIAL_20>cab", FRAMED), [1, 3, 21, 24, 20, 23, 25]);
    assert!(tokenizer.ends_generation(2));

    let listed =
        ["</s>", "<s>", "[THINK]"].iter().zip(0..).map(|(it, rank)| json!({ "rank": rank, "token_str": it }));
    let later = tekken(|file| file["special_tokens"] = listed.collect()).unwrap();
    assert_eq!(build(&later).encode("[THINK]<SPECIAL_3></s>", FRAMED), [1, 2, 3, 0]);
}

#[test]
fn a_damaged_tekken_is_named() {
    for (pointer, value, expected) in [
        ("/config/pattern", json!("a+"), "the pattern a+ in tekken.json"),
        ("/config/version", json!("v13"), "no special_tokens"),
        ("/config/default_vocab_size", json!(28), "default_vocab_size"),
        ("/config/default_vocab_size", json!(3), "default_vocab_size"),
        ("/config/default_num_special_tokens", json!(u32::MAX), "default_num_special_tokens"),
        ("/vocab/1/rank", json!(2), "rank 1 is missing"),
        ("/vocab/1/token_bytes", json!("?"), "Base64"),
        ("/vocab/1/token_bytes", json!("YQ=="), "the same bytes"),
    ] {
        let message = tekken(|file| *file.pointer_mut(pointer).unwrap() = value).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("tekken.json"), "{message}");
    }
}

#[test]
fn tiktoken_is_read_however_its_lines_end_but_only_as_kimis() {
    let lines: String = TOKENS.iter().zip(0..).map(|(bytes, rank)| format!("{bytes} {rank}\n")).collect();
    for text in [&lines, lines.trim_end(), &format!("\u{FEFF}{}\r\n", lines.replace('\n', "\r\n"))] {
        let tokenizer = build(&tiktoken(text, KIMI).unwrap());
        assert_eq!((tokenizer.encode("abc[EOS]cab", FRAMED), tokenizer.eos()), (vec![0, 3, 7, 5], Some(7)));
    }
    for (text, config, expected) in
        [(&*lines, "{}", "tokenizer_class"), ("YQ== 0\nYg==", KIMI, "line 2"), ("", KIMI, "no tokens")]
    {
        let message = tiktoken(text, config).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
