//! SentencePiece's own file, turned into GGUF keys.

use kvern_files::Metadata;
use kvern_text::{Error, TokenizerFiles, import_tokenizer};

use crate::fixtures::*;

const BPE: &[u8] = &[3 << 3, 2];
const KEEPS_SPACES: &[u8] = &[4 << 3, 0];

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

fn model(trainer: &[u8], normalizer: &[u8]) -> Vec<u8> {
    let pieces =
        [("<unk>", 2), ("<s>", 3), ("<0x21>", 6), ("ab", 1), ("▁a", 1), ("▁", 1), ("a", 1), ("b", 1)];
    let pieces = pieces.into_iter().zip(0_u8..).flat_map(|((spelling, kind), id)| {
        let score = (-f32::from(id)).to_le_bytes();
        field(1, &[&field(1, spelling.as_bytes())[..], &[2 << 3 | 5], &score, &[3 << 3, kind]].concat())
    });
    pieces.chain(field(2, trainer)).chain(field(3, normalizer)).collect()
}

fn import(bytes: &[u8], others: TokenizerFiles) -> Result<Metadata, Error> {
    let mut metadata = Metadata::default();
    import_tokenizer(&TokenizerFiles { sentence_piece: Some(bytes), ..others }, &mut metadata)?;
    Ok(metadata)
}

#[test]
fn pieces_merge_by_score_and_other_files_add_tokens() {
    let model = model(BPE, KEEPS_SPACES);
    let alone = import(&model, TokenizerFiles::default()).unwrap();
    assert_eq!(pieces(&alone, "ab a!?", FRAMED), "<s> ▁ ab ▁a <0x21> <unk>");

    let config = r#"{
        "add_bos_token": false, "add_prefix_space": false, "eos_token": "[END]",
        "added_tokens_decoder": { "9": { "content": "[END]", "special": true, "rstrip": true } }
    }"#;
    let added_tokens = Some(r#"{ "<think>": 8, "[END]": 9 }"#);
    let others = TokenizerFiles { tokenizer_config: Some(config), added_tokens, ..Default::default() };
    let metadata = import(&model, others).unwrap();
    assert_eq!(pieces(&metadata, "a<think>[END] a", FRAMED), "a <think> [END] a");
    assert!(build(&metadata).ends_generation(9));
}

#[test]
fn other_kinds_of_model_and_damage_are_named() {
    let message = |bytes: &[u8]| import(bytes, TokenizerFiles::default()).unwrap_err().to_string();
    assert!(message(&model(&[], KEEPS_SPACES)).contains("other than BPE"));
    assert!(message(&model(BPE, &[])).contains("remove_extra_whitespaces"));
    assert!(message(&model(BPE, &field(2, b"map"))).contains("normalization rule"));
    assert!(message(b"version https://git-lfs.github.com/spec/v1\n").contains("Git LFS pointer"));
    let whole = model(BPE, KEEPS_SPACES);
    for len in 0..whole.len() {
        assert!(message(&whole[..len]).contains("cut short"), "{len}");
    }
}
