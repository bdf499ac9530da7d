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

/// The tokenizer.
pub const TOKENIZER: &str = "tokenizer.json";
/// SentencePiece's own file, which is read only if there is no [`TOKENIZER`].
pub const PIECES: &str = "tokenizer.model";
/// The tokens that were added to those of [`PIECES`].
pub const ADDED_PIECES: &str = "added_tokens.json";
/// The text files that every model's keys come from.
pub const TEXT_FILES: [&str; 6] =
    [CONFIG, GENERATION, TOKENIZER, "tokenizer_config.json", "chat_template.jinja", "chat_template.json"];

/// The modules that follow an embedding model.
pub const MODULES: &str = "modules.json";
/// The settings of the pooling module.
pub const POOLING: &str = "1_Pooling/config.json";
/// The files that say how a model pools.
pub const POOLING_FILES: [&str; 2] = [MODULES, POOLING];
