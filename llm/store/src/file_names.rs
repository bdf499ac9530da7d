//! The files of a safetensors model, as transformers and sentence-transformers name them.

/// The architecture and its sizes.
pub const CONFIG: &str = "config.json";
/// The default sampling settings and the end tokens.
pub const GENERATION: &str = "generation_config.json";
/// The weights, if they are in one file.
pub const WEIGHTS: &str = "model.safetensors";
/// The list of shards, if they are in several.
pub const INDEX: &str = "model.safetensors.index.json";
/// With this file in a folder, transformers applies an adapter to the weights.
pub const ADAPTER: &str = "adapter_config.json";
/// That adapter's matrices.
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// The tokenizer.
pub const TOKENIZER: &str = "tokenizer.json";
/// SentencePiece's own file.
pub const PIECES: &str = "tokenizer.model";
/// The tokens that were added to those of [`PIECES`].
pub const ADDED_PIECES: &str = "added_tokens.json";
/// Mistral's own file.
pub const TEKKEN: &str = "tekken.json";
/// Kimi's own file.
pub const TIKTOKEN: &str = "tiktoken.model";
/// The files that hold a vocabulary. Only the first that a model has is read.
pub const VOCABULARIES: [&str; 4] = [TOKENIZER, PIECES, TEKKEN, TIKTOKEN];
/// The text files that every model's keys come from.
pub const TEXT_FILES: [&str; 6] =
    [CONFIG, GENERATION, TOKENIZER, "tokenizer_config.json", "chat_template.jinja", "chat_template.json"];

/// How pictures or sound are prepared.
pub const PREPROCESSOR: &str = "preprocessor_config.json";
/// The same, as later versions of transformers save it.
pub const PROCESSOR: &str = "processor_config.json";

/// The modules that follow an embedding model.
pub const MODULES: &str = "modules.json";
/// The settings of the pooling module.
pub const POOLING: &str = "1_Pooling/config.json";
/// The settings and the weights of each dense module.
pub const DENSE: [[&str; 2]; 2] = [
    ["2_Dense/config.json", "2_Dense/model.safetensors"],
    ["3_Dense/config.json", "3_Dense/model.safetensors"],
];
/// The prompts that may go before a text.
pub const PROMPTS: &str = "config_sentence_transformers.json";
/// The files that sentence-transformers adds.
pub const POOLING_FILES: [&str; 7] =
    [MODULES, POOLING, PROMPTS, DENSE[0][0], DENSE[0][1], DENSE[1][0], DENSE[1][1]];
