//! Vocabularies and texts. JSON holds a model's tokenizer files and a text. Other bytes are a SentencePiece model,
//! and a text for each family of byte-level tokenizers.

use std::sync::LazyLock;

use kvern_files::Metadata;
use kvern_text::{DecodeOptions, Detokenizer, EncodeOptions, Tokenizer, TokenizerFiles, import_tokenizer};
use serde_json::Value;

use super::{listed, speck};

/// One for each list of patterns. None normalizes, so a text must come back as it was.
static BYTE_LEVEL: LazyLock<Vec<Tokenizer>> = LazyLock::new(|| {
    let mut metadata = speck("llama").contents().metadata;
    metadata.insert("tokenizer.ggml.normalizer.nfc", false);
    let families = "gpt-2 llama3 qwen2 qwen35 tekken gpt-4o kimi-k2 smollm deepseek-llm deepseek-coder deepseek-v3 default";
    let build = |family| {
        metadata.insert("tokenizer.ggml.pre", family);
        Tokenizer::from_metadata(&metadata).unwrap()
    };
    families.split(' ').map(build).collect()
});

pub fn run(input: &[u8]) -> bool {
    if let Ok(files) = serde_json::from_slice::<Value>(input) {
        let [tokenizer, config, model] = ["tokenizer", "config", "model"].map(|name| files[name].to_string());
        let (tokenizer_config, model_config) = (Some(&*config), Some(&*model));
        let imported =
            TokenizerFiles { tokenizer: &tokenizer, tokenizer_config, model_config, ..Default::default() };
        return check(&imported, files["text"].as_str().unwrap_or_default());
    }
    let text = String::from_utf8_lossy(input);
    for tokenizer in &*BYTE_LEVEL {
        let ids = tokenizer.encode(&text, EncodeOptions::default());
        assert_eq!(tokenizer.decode(&ids, DecodeOptions::default()), text);
    }
    check(&TokenizerFiles { sentence_piece: Some(input), ..Default::default() }, &text)
}

pub fn check(files: &TokenizerFiles, text: &str) -> bool {
    let mut metadata = Metadata::default();
    let built = import_tokenizer(files, &mut metadata).and_then(|()| Tokenizer::from_metadata(&metadata));
    let Ok(tokenizer) = built else { return false };
    let encode = |special| tokenizer.encode(text, EncodeOptions { add_bos: special, parse_special: special });
    for ids in [encode(false), encode(true), tokenizer.encode_pair(text, text).0] {
        assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()));
        let mut decoder = Detokenizer::new(DecodeOptions::WHOLE);
        let streamed: String = ids.iter().map(|&id| decoder.push(&tokenizer, id)).collect();
        assert_eq!(streamed + &decoder.finish(), tokenizer.decode(&ids, DecodeOptions::WHOLE));
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let pieces = [
        ("<unk>", 2),
        ("<s>", 3),
        ("<0x21>", 6),
        ("ab", 1),
        ("▁a", 1),
        ("▁", 1),
        ("a", 1),
        ("It's 1234\n", 4),
    ];
    let piece = |(spelling, kind): (&str, u8)| {
        field(
            1,
            &[&field(1, spelling.as_bytes())[..], &[2 << 3 | 5], &[0, 0, 0x80, 0xbf], &[3 << 3, kind]]
                .concat(),
        )
    };
    let (bpe, keeps_spaces) = (field(2, &[3 << 3, 2]), field(3, &[4 << 3, 0]));
    let mut seeds = listed(include_str!("../../seeds/tokenizer.json"));
    seeds.push([pieces.map(piece).concat(), bpe, keeps_spaces].concat());
    seeds
}
