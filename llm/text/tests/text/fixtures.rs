//! Small vocabularies.

use kvern_files::{Metadata, Strings};
use kvern_text::{DecodeOptions, EncodeOptions, Tokenizer};

pub const PLAIN: EncodeOptions = EncodeOptions { add_bos: false, parse_special: false };
pub const SPECIAL: EncodeOptions = EncodeOptions { add_bos: false, parse_special: true };
pub const FRAMED: EncodeOptions = EncodeOptions { add_bos: true, parse_special: true };
pub const SHOWN: DecodeOptions = DecodeOptions { show_control: true, starts_text: false };

/// GPT-2's letters for the bytes, in order of byte.
pub fn byte_letters() -> Vec<String> {
    let mut moved = '\u{100}'..;
    let letter = |byte: u8| match char::from(byte) {
        letter @ ('!'..='~' | '¡'..='¬' | '®'..='ÿ') => letter,
        _ => moved.next().unwrap(),
    };
    (0..=255).map(letter).map(String::from).collect()
}

pub fn with_tokens(model: &str, groups: &[(i32, Vec<String>)]) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.insert("tokenizer.ggml.model", model);
    metadata
        .insert("tokenizer.ggml.tokens", groups.iter().flat_map(|(_, tokens)| tokens).collect::<Strings>());
    let kinds: Vec<i32> = groups.iter().flat_map(|(kind, tokens)| vec![*kind; tokens.len()]).collect();
    metadata.insert("tokenizer.ggml.token_type", kinds);
    metadata
}

pub fn owned(strings: &[&str]) -> Vec<String> {
    strings.iter().map(|string| string.to_string()).collect()
}

/// Ids below 256 are bytes. Then come the merged tokens, `whole`, `<think>` and the control tokens.
pub fn byte_level(pre: &str, controls: &[&str]) -> Metadata {
    let merges = ["A A", "AA AA", "Ġ Ġ", "1 1", "b c", "a b", "Ġ a", "Ċ Ċ"];
    let merged = merges.iter().map(|merge| merge.replace(' ', ""));
    let normal = byte_letters().into_iter().chain(merged).chain(["whole".into()]).collect();
    let mut metadata = with_tokens("gpt2", &[(1, normal), (4, owned(&["<think>"])), (3, owned(controls))]);
    metadata.insert("tokenizer.ggml.pre", pre);
    metadata.insert("tokenizer.ggml.merges", Strings::from_iter(merges));
    metadata
}

/// Ids below 256 are bytes. Pieces score less the later they come.
pub fn sentence_piece(controls: &[&str]) -> Metadata {
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>")).collect();
    let pieces = owned(&["bc", "ab", "▁a", "AA", "AAAA", "▁▁", "<s", "▁", "a", "b", "c", "A", "<", "s", ">"]);
    let scores: Vec<f32> = (0..256 + pieces.len() + controls.len()).map(|id| 257.0 - id as f32).collect();
    let mut metadata = with_tokens("llama", &[(6, bytes), (1, pieces), (3, owned(controls))]);
    metadata.insert("tokenizer.ggml.scores", scores);
    metadata
}

pub fn build(metadata: &Metadata) -> Tokenizer {
    Tokenizer::from_metadata(metadata).unwrap()
}

/// The spellings of `ids`, parted by spaces.
pub fn spell(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    ids.iter().map(|&id| tokenizer.spelling(id).unwrap()).collect::<Vec<_>>().join(" ")
}

pub fn pieces(metadata: &Metadata, text: &str, options: EncodeOptions) -> String {
    let tokenizer = build(metadata);
    spell(&tokenizer, &tokenizer.encode(text, options))
}

pub fn random_text(random: &mut fastrand::Rng, parts: &[&str], max_parts: usize) -> String {
    (0..random.usize(..=max_parts)).map(|_| parts[random.usize(..parts.len())]).collect()
}
