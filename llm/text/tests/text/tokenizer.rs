//! Encoding, and the checks on a vocabulary.

use kvern_files::{Metadata, Strings, Value};
use kvern_text::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::fixtures::*;

const FAMILIES: [&str; 11] = [
    "llama-bpe",
    "qwen2",
    "qwen35",
    "tekken",
    "tekken-num3",
    "gpt-2",
    "gpt-4o",
    "smollm",
    "deepseek-llm",
    "deepseek-coder",
    "deepseek-v3",
];
const WHOLE: DecodeOptions = DecodeOptions { show_control: true, starts_text: true };

fn every_kind() -> impl Iterator<Item = (&'static str, Tokenizer)> {
    let byte_level = FAMILIES.into_iter().map(|pre| (pre, build(&byte_level(pre, &["<s>"]))));
    byte_level.chain([("SentencePiece", build(&sentence_piece(&["<s>"])))])
}

#[test]
fn the_best_merge_goes_first() {
    assert_eq!(pieces(&byte_level("gpt-2", &[]), "abc ab AAAAA", PLAIN), "a bc Ġ ab Ġ AAAA A");
    assert_eq!(pieces(&sentence_piece(&[]), "abc é", PLAIN), "▁a bc ▁ <0xC3> <0xA9>");
}

#[test]
fn families_differ_where_their_makers_do() {
    let cut = |pre, text| pieces(&byte_level(pre, &[]), text, PLAIN);
    assert_eq!(cut("gpt-2", "1111"), "11 11");
    assert_eq!(cut("llama-bpe", "1111"), "11 1 1");
    assert_eq!(cut("deepseek-r1-qwen", "1111"), "1 1 1 1");
    assert_eq!(cut("tekken-num3", "1111 11111"), "1 11 1 Ġ 11 11 1");
    assert_eq!(cut("llama-bpe", "whole"), "whole");
    assert_eq!(cut("qwen2", "whole"), "w h o l e");
    assert_eq!(cut("qwen2", "e\u{301}"), cut("qwen2", "é"));
    assert_ne!(cut("llama-bpe", "e\u{301}"), cut("llama-bpe", "é"));
}

#[test]
fn any_text_decodes_to_itself() {
    let parts =
        ["a", "b", "c", "A", " ", "\n", "\r", "1", "'s", "é", "歪", "🦀", "\0", "<s>", "<think>", "!"];
    let mut random = fastrand::Rng::with_seed(3);
    for (name, tokenizer) in every_kind() {
        for _ in 0..200 {
            let text = random_text(&mut random, &parts, 12);
            assert_eq!(tokenizer.decode(&tokenizer.encode(&text, PLAIN), WHOLE), text, "{name}");
        }
    }
}

#[test]
fn long_runs_of_one_character_are_encoded_whole() {
    for (name, tokenizer) in every_kind() {
        for character in ["A", " ", "1", "\n"] {
            let text = character.repeat(100_000) + "1";
            let ids = tokenizer.encode(&text, SPECIAL);
            assert!(tokenizer.decode(&ids, WHOLE) == text, "{name}, {character:?}");
        }
    }
}

#[test]
fn control_tokens_are_read_only_on_request() {
    let metadata = byte_level("gpt-2", &["<s>", "<s>>"]);
    assert_eq!(pieces(&metadata, "a<s>><think><s>", SPECIAL), "a <s>> <think> <s>");
    assert_eq!(pieces(&metadata, "<think><s>", PLAIN), "<think> < s >");
    assert_eq!(pieces(&sentence_piece(&["<s>"]), "<s>", PLAIN), "▁ <s >");
    assert_eq!(pieces(&sentence_piece(&["<s>"]), "a<s>a", SPECIAL), "▁a <s> ▁a");
}

#[test]
fn a_text_starts_with_one_bos_if_the_model_wants_it() {
    let options = EncodeOptions { add_bos: true, parse_special: true };
    let mut metadata = sentence_piece(&["<s>"]);
    assert_eq!(pieces(&metadata, "", options), "<s>");
    assert_eq!(pieces(&metadata, "a", options), "<s> ▁a");
    assert_eq!(pieces(&metadata, "<s>a", options), "<s> ▁a");
    metadata.insert("tokenizer.ggml.add_bos_token", false);
    metadata.insert("tokenizer.ggml.add_space_prefix", false);
    assert_eq!(pieces(&metadata, "a", options), "a");
}

#[test]
fn bytes_with_no_token_are_left_out() {
    let mut metadata = byte_level("smollm", &[]);
    metadata.remove("tokenizer.ggml.token_type");
    metadata.insert("tokenizer.ggml.tokens", Strings::from_iter(["a", "b", "ab"]));
    assert_eq!(pieces(&metadata, "azb\u{4}a", PLAIN), "ab a");
}

fn endings(metadata: &Metadata) -> String {
    let tokenizer = build(metadata);
    let ids: Vec<u32> = (0..tokenizer.len() as u32).filter(|&id| tokenizer.ends_generation(id)).collect();
    spell(&tokenizer, &ids)
}

#[test]
fn the_end_token_stops_phi_and_not_gpt_oss() {
    let phi = sentence_piece(&["<|endoftext|>", "<|assistant|>", "<|end|>"]);
    assert_eq!(endings(&phi), "<|endoftext|> <|end|>");
    let gpt_oss = byte_level("gpt-4o", &["<|return|>", "<|start|>", "<|end|>", "<|call|>"]);
    assert_eq!(endings(&gpt_oss), "<|return|> <|call|>");
}

#[test]
fn every_ending_that_the_file_names_counts() {
    let mut metadata = byte_level("gpt-2", &["[A]", "[B]", "[C]", "[D]", "[E]"]);
    let first = build(&metadata).encode("[A]", SPECIAL)[0];
    metadata.insert("tokenizer.ggml.eos_token_id", first);
    metadata.insert("tokenizer.ggml.eot_token_id", first + 1);
    metadata.insert("tokenizer.ggml.eom_token_id", u64::from(first) + 2);
    metadata.insert("tokenizer.ggml.eos_token_ids", vec![first as i32 + 4]);
    assert_eq!(endings(&metadata), "[A] [B] [C] [E]");
}

#[test]
fn phi_3_markers_swallow_the_line_end_after_them() {
    let phi = sentence_piece(&["<|placeholder1|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]);
    assert_eq!(pieces(&phi, "<|user|>\na<|end|>\n", SPECIAL), "<|user|> ▁a <|end|>");
}

#[test]
fn a_damaged_vocabulary_is_refused_with_the_key() {
    let (bpe, spm) = (byte_level("gpt-2", &[]), sentence_piece(&[]));
    let cases: [(&Metadata, &str, Option<Value>, &str); 15] = [
        (&bpe, "model", None, "missing"),
        (&bpe, "model", Some("rwkv".into()), "\"rwkv\""),
        (&bpe, "pre", Some(7_u32.into()), "a string"),
        (&bpe, "pre", Some("nonesuch".into()), "pre-tokenizer \"nonesuch\""),
        (&bpe, "tokens", None, "missing"),
        (&bpe, "tokens", Some(Strings::default().into()), "1 to"),
        (&bpe, "merges", None, "missing"),
        (&bpe, "merges", Some(Strings::from_iter(["ab"]).into()), "pairs"),
        (&bpe, "token_type", Some(vec![1_i32].into()), "as long as"),
        (&bpe, "token_type", Some(vec![9_i32; 266].into()), "1 to 6"),
        (&bpe, "eos_token_id", Some(10_000_000_u32.into()), "10000000"),
        (&bpe, "eos_token_ids", Some(vec![266_u32].into()), "266 tokens"),
        (&bpe, "bos_token_id", Some((-7_i32).into()), "-7"),
        (&spm, "scores", None, "missing"),
        (&spm, "scores", Some(vec![f32::NAN; 271].into()), "NaN"),
    ];
    for (metadata, key, value, cause) in cases {
        let (mut metadata, key) = (metadata.clone(), format!("tokenizer.ggml.{key}"));
        match value {
            Some(value) => metadata.insert(&key, value),
            None => metadata.remove(&key),
        };
        let message = Tokenizer::from_metadata(&metadata).err().expect(&key).to_string();
        assert!(message.contains(&key) && message.contains(cause), "{message}");
    }
}

#[test]
fn infill_tokens_are_named_by_keys_or_else_found_by_spelling() {
    assert_eq!(build(&byte_level("gpt-2", &["<|fim_prefix|>"])).infill(), None);
    let mut metadata =
        byte_level("gpt-2", &["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]);
    metadata.insert("tokenizer.ggml.fim_pre_token_id", u32::from(b'p'));
    metadata.insert("tokenizer.ggml.suffix_token_id", u32::from(b's'));
    let tokenizer = build(&metadata);
    let infill = tokenizer.infill().unwrap();
    let ids = [infill.prefix, infill.suffix, infill.middle, infill.file_separator.unwrap()];
    assert_eq!(spell(&tokenizer, &ids), "p s <|fim_middle|> <|file_sep|>");
    assert_eq!((infill.repository, infill.pad), (None, None));
}

#[test]
fn each_family_ends_its_turns_and_not_its_messages() {
    for (controls, endings) in [
        (&["<|user|>", "<|observation|>", "[gMASK]"][..], 2),
        (&["<|end|>", "<|user|>", "<|observation|>"], 1),
        (&["<|eot|>", "<|eom|>", "<|message|>"], 1),
        (&["<|eot|>", "<|eom|>", "<|header_start|>"], 2),
        (&["[e~[", "]~b]"], 1),
    ] {
        let tokenizer = build(&byte_level("gpt-2", controls));
        let ids = tokenizer.encode(&controls.concat(), SPECIAL);
        let ending: Vec<u32> = ids.iter().copied().filter(|&id| tokenizer.ends_generation(id)).collect();
        assert_eq!(ending, ids[..endings], "{controls:?}");
    }
}

#[test]
fn a_file_that_names_no_pre_tokenizer_is_known_by_its_tokens() {
    let spare = (266..128_009).map(|id| format!("<{id}>")).chain(["<|eot_id|>".into()]).collect::<Vec<_>>();
    let llama_3: Vec<&str> = spare.iter().map(String::as_str).collect();
    // Only Llama 3 takes a word that is a token whole.
    for (controls, expected) in [(&llama_3[..], "whole"), (&[], "w h o l e")] {
        let mut metadata = byte_level("default", controls);
        assert_eq!(pieces(&metadata, "whole", PLAIN), expected);
        metadata.remove("tokenizer.ggml.pre");
        assert_eq!(pieces(&metadata, "whole", PLAIN), expected);
    }
}
