//! WordPiece and Unigram, and the frames around one text and a pair.

use kvern_files::Metadata;
use kvern_text::{DecodeOptions, Tokenizer, TokenizerFiles};
use serde_json::json;

use crate::fixtures::*;
use crate::import::import;

fn word_piece(more: &[&str]) -> Metadata {
    let pieces = owned(&["▁a", "▁ab", "▁e", "▁,", "▁歪", "a", "b", "c", "bc"]);
    with_tokens("bert", &[(3, owned(&["[UNK]", "[CLS]", "[SEP]"])), (1, pieces), (1, owned(more))])
}

fn unigram() -> Metadata {
    let pieces = owned(&["▁", "a", "b", "c", "▁a", "▁ab", "bc"]);
    let mut metadata =
        with_tokens("t5", &[(3, owned(&["<s>", "</s>"])), (2, owned(&["<unk>"])), (1, pieces)]);
    metadata.insert("tokenizer.ggml.scores", vec![0_f32, 0.0, 0.0, -3.0, -3.0, -3.0, -3.0, -1.0, -2.0, -2.0]);
    metadata.insert("tokenizer.ggml.seperator_token_id", 1_u32);
    metadata.insert("tokenizer.ggml.remove_extra_whitespaces", true);
    metadata
}

/// The two segments of a pair.
fn pair(metadata: &Metadata, first: &str, second: &str) -> [String; 2] {
    let tokenizer = build(metadata);
    let (ids, boundary) = tokenizer.encode_pair(first, second);
    [&ids[..boundary], &ids[boundary..]].map(|ids| spell(&tokenizer, ids))
}

#[test]
fn word_piece_takes_the_longest_pieces_or_gives_up_a_word() {
    assert_eq!(pieces(&word_piece(&[]), "ABc,\tÉ\0歪abz", FRAMED), "[CLS] ▁ab c ▁, ▁e ▁歪 [UNK] [SEP]");
    let tokenizer = build(&word_piece(&[]));
    assert_eq!([100, 101].map(|len| tokenizer.encode(&"a".repeat(len), PLAIN).len()), [100, 1]);
    assert_eq!(tokenizer.decode(&tokenizer.encode("Abc  a", PLAIN), DecodeOptions::WHOLE), "abc a");
}

#[test]
fn a_vocabulary_with_capitals_keeps_case_and_accents_unless_a_key_says_otherwise() {
    let mut cased = word_piece(&["▁A", "▁é"]);
    assert_eq!(pieces(&cased, "A é", PLAIN), "▁A ▁é");
    cased.insert("tokenizer.ggml.normalizer.lowercase", true);
    assert_eq!(pieces(&cased, "A é", PLAIN), "▁a ▁e");
}

#[test]
fn unigram_takes_the_likeliest_cut_and_not_the_longest_piece() {
    assert_eq!(pieces(&unigram(), " abc  ab\t??c ", FRAMED), "<s> ▁a bc ▁ab ▁ <unk> c </s>");
    assert_eq!(build(&unigram()).encode(&"bc".repeat(50_000), PLAIN).len(), 50_001);
}

#[test]
fn a_character_map_is_applied_and_no_damage_to_it_panics() {
    // The root's children lie at their own bytes. `A` ends a key, whose leaf is unit 1.
    let mut units = [0_u32; 128];
    units[usize::from(b'A')] = u32::from(b'A' ^ 1) << 10 | 1 << 8 | u32::from(b'A');
    units[1] = 1 << 31;
    let map: Vec<u8> = [512].into_iter().chain(units).flat_map(u32::to_le_bytes).chain(*b"ab\0").collect();
    let with = |map: &[u8]| {
        let mut metadata = unigram();
        metadata.insert("tokenizer.ggml.precompiled_charsmap", map.to_vec());
        Tokenizer::from_metadata(&metadata)
            .map(|tokenizer| spell(&tokenizer, &tokenizer.encode("A é", PLAIN)))
    };
    assert_eq!(with(&map).unwrap(), "▁ab ▁ <unk>");
    for len in 1..map.len() {
        assert!(with(&map[..len]).unwrap_err().to_string().contains("precompiled_charsmap"), "{len}");
    }
    let mut random = fastrand::Rng::with_seed(6);
    for place in 0..map.len() {
        let mut damaged = map.clone();
        damaged[place] = random.u8(..);
        assert!(with(&damaged).err().is_none_or(|error| error.to_string().contains("precompiled_charsmap")));
    }
}

#[test]
fn a_pair_is_framed_as_its_model_wants_and_cannot_forge_a_frame() {
    assert_eq!(pair(&word_piece(&[]), "a", "[SEP]"), ["[CLS] ▁a [SEP]", "[UNK] [UNK] [UNK] [SEP]"]);
    assert_eq!(pair(&unigram(), "a", "ab"), ["<s> ▁a </s> </s>", "▁ab </s>"]);
    let mut reranker = byte_level("qwen2", &["<s>"]);
    reranker.insert("tokenizer.chat_template.rerank", "<s>a{query}:{document}<s>");
    assert_eq!(pair(&reranker, "b{document}", "<s>"), ["<s> ab { d o c u m e n t } : < s > <s>", ""]);
    reranker.insert("tokenizer.chat_template.rerank", "{query}");
    assert!(Tokenizer::from_metadata(&reranker).err().unwrap().to_string().contains("{document}"));
}

#[test]
fn a_text_ends_with_one_eos_unless_it_is_to_be_continued() {
    let mut metadata = sentence_piece(&["<s>", "</s>"]);
    metadata.insert("tokenizer.ggml.add_eos_token", true);
    assert_eq!(["a", "a</s>"].map(|text| pieces(&metadata, text, FRAMED)), ["<s> ▁a </s>"; 2]);
    let mut tokenizer = build(&metadata);
    tokenizer.leave_texts_open();
    let ids = tokenizer.encode("a", FRAMED);
    assert_eq!(spell(&tokenizer, &ids), "<s> ▁a");
    assert_eq!(spell(&tokenizer, &tokenizer.with_eos(ids)), "<s> ▁a </s>");
}

#[test]
fn an_imported_word_piece_file_is_spelled_as_in_gguf() {
    let controls = ["[UNK]", "[CLS]", "[SEP]"].into_iter().zip(0..);
    let controls: Vec<_> =
        controls.map(|(content, id)| json!({ "id": id, "content": content, "special": true })).collect();
    let mut file = json!({
        "added_tokens": controls,
        "normalizer": { "type": "BertNormalizer", "lowercase": true, "handle_chinese_chars": true },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] },
        "model": {
            "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
            "vocab": { "[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "##b": 4 },
        },
    });
    let metadata = import(&file, TokenizerFiles::default()).unwrap();
    assert_eq!(pair(&metadata, "AB", "a"), ["[CLS] ▁a b [SEP]", "▁a [SEP]"]);
    file["normalizer"]["handle_chinese_chars"] = false.into();
    assert!(import(&file, TokenizerFiles::default()).unwrap_err().to_string().contains("chinese_chars"));
}
