//! The metadata keys that describe a tokenizer.

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const EOM: &str = "tokenizer.ggml.eom_token_id";
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
pub const CLS: &str = "tokenizer.ggml.cls_token_id";
/// GGUF spells it so.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
/// Tokens that the model must never write.
pub const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub const NFC: &str = "tokenizer.ggml.normalizer.nfc";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const REMOVE_EXTRA_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
/// The names of further templates, each of which is under [`CHAT_TEMPLATE`], a dot and its name.
pub const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
pub const RERANK_TEMPLATE: &str = "tokenizer.chat_template.rerank";
/// Further tokens that end generation.
pub const EOS_LIST: &str = "tokenizer.ggml.eos_token_ids";

// What `tokenizer.json` can say and GGUF has no key for.
pub const IGNORE_MERGES: &str = "tokenizer.kvern.ignore_merges";
pub const STRIP_LEFT: &str = "tokenizer.kvern.lstrip_token_ids";
pub const STRIP_RIGHT: &str = "tokenizer.kvern.rstrip_token_ids";

/// The values of [`MODEL`].
pub const BYTE_LEVEL: &str = "gpt2";
pub const SENTENCE_PIECE: &str = "llama";
pub const GEMMA_4: &str = "gemma4";
pub const UNIGRAM: &str = "t5";
pub const WORD_PIECE: &str = "bert";
