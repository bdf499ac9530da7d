//! Hugging Face's files, turned into GGUF keys.

use kvern_files::Metadata;
use kvern_text::{Error, TokenizerFiles, import_tokenizer};
use serde_json::{Value as Json, json};

use crate::fixtures::*;

const QWEN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

fn vocabulary(tokens: impl IntoIterator<Item = String>) -> Json {
    tokens.into_iter().zip(0..).collect()
}

fn splitting_at(patterns: &[&str]) -> Json {
    let split = |pattern| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated" });
    let byte_level =
        json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": patterns.is_empty() });
    json!({ "type": "Sequence", "pretokenizers": patterns.iter().map(split).chain([byte_level]).collect::<Json>() })
}

fn byte_level_file() -> Json {
    json!({
        "added_tokens": [
            { "id": 258, "content": "<eos>", "special": true },
            { "id": 259, "content": "<think>", "special": false },
            { "id": 260, "content": "<｜User｜>", "special": false },
            { "id": 262, "content": "[M]", "special": true, "lstrip": true, "rstrip": true },
        ],
        "normalizer": { "type": "NFC" },
        "pre_tokenizer": splitting_at(&[QWEN]),
        "model": {
            "type": "BPE",
            "vocab": vocabulary(byte_letters().into_iter().chain(["ab".into(), "Ã©".into()])),
            "merges": ["a b", ["Ã", "©"]],
        },
    })
}

fn sentence_piece_file() -> Json {
    let tokens = ["<unk>", "<s>", "<0x21>", "▁", "a", "b", "▁a", "ab"].map(String::from);
    json!({
        "added_tokens": [{ "id": 0, "content": "<unk>", "special": true }, { "id": 1, "content": "<s>", "special": true }],
        "normalizer": { "type": "Sequence", "normalizers": [
            { "type": "Prepend", "prepend": "▁" },
            { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        ] },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{ "SpecialToken": { "id": "<s>" } }, { "Sequence": { "id": "A" } }],
        },
        "model": { "unk_token": "<unk>", "byte_fallback": true, "vocab": vocabulary(tokens), "merges": ["a b", "▁ a"] },
    })
}

pub fn import(tokenizer: &Json, others: TokenizerFiles) -> Result<Metadata, Error> {
    let mut metadata = Metadata::default();
    import_tokenizer(&TokenizerFiles { tokenizer: &tokenizer.to_string(), ..others }, &mut metadata)?;
    Ok(metadata)
}

#[test]
fn a_byte_level_file_keeps_its_normalizer_and_added_tokens() {
    let mut file = byte_level_file();
    let metadata = import(&file, TokenizerFiles::default()).unwrap();
    assert_eq!(
        pieces(&metadata, "abe\u{301}<eos> a [M] <｜User｜>", FRAMED),
        "ab Ã© <eos> Ġ a [M] <｜User｜>"
    );
    let tokenizer = build(&metadata);
    assert_eq!([258, 259, 260].map(|id| tokenizer.is_control(id)), [true, false, true]);
    file["normalizer"] = Json::Null;
    assert_eq!(pieces(&import(&file, TokenizerFiles::default()).unwrap(), "e\u{301}", PLAIN), "e Ì ģ");
}

#[test]
fn escaped_spellings_are_read_as_plain_ones() {
    let plain = byte_level_file().to_string();
    let escaped = plain.replace('Ã', r"\u00c3").replace("a b", r"\u0061 b");
    let mut metadata = Metadata::default();
    import_tokenizer(&TokenizerFiles { tokenizer: &escaped, ..Default::default() }, &mut metadata).unwrap();
    assert_eq!(pieces(&metadata, "abé", PLAIN), "ab Ã©");
}

#[test]
fn pre_tokenizers_are_recognised_however_they_are_spelled() {
    let deepseek_v3 = "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+\
                       | ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+";
    let tiktokens = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s";
    for (patterns, name) in [
        (&[][..], "gpt-2"),
        (&[QWEN], "qwen2"),
        (&[&QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")], "dbrx"),
        (&[tiktokens], "dbrx"),
        (&[r"\p{N}{1,3}", "[一-龥\u{3040}-ゟ゠-ヿ]+", deepseek_v3], "deepseek-v3"),
    ] {
        let mut file = byte_level_file();
        file["pre_tokenizer"] = splitting_at(patterns);
        let metadata = import(&file, TokenizerFiles::default()).unwrap();
        assert_eq!(metadata.require::<&str>("tokenizer.ggml.pre").unwrap(), name);
    }
}

#[test]
fn the_other_files_give_endings_padding_and_the_template() {
    let config = json!({
        "eos_token": { "content": "<eos>" },
        "chat_template": [{ "name": "tool_use", "template": "tools" }, { "name": "default", "template": "plain" }],
    });
    let others = TokenizerFiles {
        tokenizer_config: Some(&config.to_string()),
        model_config: Some(r#"{ "vocab_size": 300, "eos_token_id": 260 }"#),
        generation_config: Some(r#"{ "eos_token_id": [258, 262] }"#),
        ..Default::default()
    };
    let metadata = import(&byte_level_file(), others).unwrap();
    let tokenizer = build(&metadata);
    assert_eq!((tokenizer.len(), tokenizer.eos()), (300, Some(258)));
    assert_eq!((0..300).filter(|&id| tokenizer.ends_generation(id)).collect::<Vec<_>>(), [258, 260, 262]);
    assert_eq!(tokenizer.decode(&[261, 299], SHOWN), "");
    assert_eq!(metadata.require::<&str>("tokenizer.chat_template").unwrap(), "plain");
    let metadata =
        import(&byte_level_file(), TokenizerFiles { chat_template: Some("file"), ..others }).unwrap();
    assert_eq!(metadata.require::<&str>("tokenizer.chat_template").unwrap(), "file");
}

#[test]
fn the_vocabulary_is_fitted_to_the_embeddings() {
    let len = |model_config| {
        let others = TokenizerFiles { model_config: Some(model_config), ..Default::default() };
        build(&import(&byte_level_file(), others).unwrap()).len()
    };
    assert_eq!(len(r#"{ "vocab_size": 270, "text_config": { "vocab_size": 280 } }"#), 280);
    assert_eq!(len(r#"{ "text_config": { "model_type": "gemma3_text" } }"#), 262_208);
    // Only control tokens may go, since no text becomes one.
    assert_eq!([len(r#"{ "vocab_size": 260 }"#), len(r#"{ "vocab_size": 259 }"#)], [260, 263]);
}

#[test]
fn gemma_4_has_its_own_conventions_and_tokens_that_it_never_writes() {
    let mut file = sentence_piece_file();
    let added = [(8, "<|turn>"), (9, "<turn|>"), (10, "<|channel>"), (11, "<image|>")];
    let added = added.map(|(id, content)| json!({ "id": id, "content": content, "special": true }));
    file["added_tokens"].as_array_mut().unwrap().extend(added);
    file["normalizer"] = file["normalizer"]["normalizers"][1].clone();
    let generation_config = Some(r#"{ "suppress_tokens": [11, 5000] }"#);
    let metadata = import(&file, TokenizerFiles { generation_config, ..Default::default() }).unwrap();
    assert_eq!(metadata.require::<&str>("tokenizer.ggml.model").unwrap(), "gemma4");
    assert_eq!(metadata.require::<Vec<i32>>("tokenizer.ggml.token_type").unwrap()[8..], [3, 3, 4, 3]);
    assert_eq!(pieces(&metadata, "ab a<|channel>", FRAMED), "<s> ab ▁a <|channel>");
    let tokenizer = build(&metadata);
    assert!(!tokenizer.encode("<|channel>", PLAIN).contains(&10));
    assert!(tokenizer.ends_generation(9));
    assert_eq!(tokenizer.suppressed(), [11]);
    let generation_config = Some(r#"{ "suppress_tokens": ["11"] }"#);
    let error = import(&file, TokenizerFiles { generation_config, ..Default::default() }).unwrap_err();
    assert!(error.to_string().contains("suppress_tokens"));
}

#[test]
fn a_sentence_piece_file_keeps_its_rule_for_the_first_space() {
    let mut file = sentence_piece_file();
    let cut = |file: &Json, text| pieces(&import(file, TokenizerFiles::default()).unwrap(), text, FRAMED);
    assert_eq!(cut(&file, "ab!??"), "<s> ▁ ab <0x21> <unk>");
    assert_eq!(cut(&file, " a<s>a"), "<s> ▁ ▁a <s> ▁a");
    file["normalizer"] = Json::Null;
    for (scheme, expected) in [("always", "<s> ▁a <s> ▁a"), ("first", "<s> ▁a <s> a")] {
        file["pre_tokenizer"] =
            json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false });
        assert_eq!([cut(&file, " a<s>a"), cut(&file, "a<s>a")], [expected; 2]);
    }
}

#[test]
fn imported_scores_give_the_order_of_the_merges() {
    let mut metadata = import(&sentence_piece_file(), TokenizerFiles::default()).unwrap();
    metadata.remove("tokenizer.ggml.merges");
    assert_eq!(pieces(&metadata, "ab a", PLAIN), "▁ ab ▁a");
}

#[test]
fn what_is_not_supported_or_not_valid_is_named() {
    for (pointer, value, cause) in [
        ("/model", json!({ "type": "WordLevel", "vocab": { "a": 0 } }), "the WordLevel model"),
        ("/normalizer/type", json!("Lowercase"), "Lowercase"),
        ("/pre_tokenizer", splitting_at(&["x+"]), "x+"),
        ("/pre_tokenizer/pretokenizers/0", json!({ "type": "Whitespace" }), "Whitespace"),
        ("/pre_tokenizer/pretokenizers/1/add_prefix_space", json!(true), "add_prefix_space"),
        ("/pre_tokenizer", Json::Null, "neither a ByteLevel nor a Metaspace"),
        ("/added_tokens/0", json!({ "id": 258, "content": "x", "single_word": true }), "single_word"),
        ("/added_tokens/0/id", json!(4_000_000_000_u32), "4000000001 tokens"),
        ("/model/vocab/ab", json!(0), "two tokens have the id 0"),
        ("/model/merges/0", json!("x y"), "makes no token"),
        ("/model/merges/0", json!("ab"), "is no pair"),
        ("/model/merges/0", json!(["a"]), "invalid length 1"),
        ("/model/merges/0", json!(7), "a string or a pair"),
        ("/model/merges", json!(7), "tokenizer.json is not valid"),
    ] {
        let mut file = byte_level_file();
        *file.pointer_mut(pointer).unwrap() = value;
        let message = import(&file, TokenizerFiles::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
