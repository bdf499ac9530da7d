//! The most that a file may hold. Each limit is checked before what it bounds is read.

/// Tensors in one file, or in a safetensors index. The largest published models have about 200,000.
pub const MAX_TENSORS: usize = 1 << 20;
/// Axes of a tensor.
pub const MAX_RANK: usize = 8;

/// Everything before a GGUF file's tensor data. Large vocabularies take about 20 MB.
pub const MAX_HEADER_BYTES: usize = 128 << 20;
/// Keys in a GGUF file.
pub const MAX_KEYS: usize = 1 << 16;
/// A GGUF key, or the name of a tensor there.
pub const MAX_NAME_BYTES: usize = 65_535;
/// A string among GGUF's values, which may be a whole `tokenizer.json`.
pub const MAX_STRING_BYTES: usize = 64 << 20;
/// Elements of a GGUF array.
pub const MAX_ARRAY_LEN: usize = 1 << 24;
/// Arrays within one another.
pub const MAX_ARRAY_DEPTH: usize = 8;
/// Arrays in a GGUF file, at any depth. An empty one takes ten times more memory than file.
pub const MAX_ARRAYS: usize = 1 << 18;

/// The table of a safetensors file, as the format's own library has it.
pub const MAX_TABLE_BYTES: usize = 100_000_000;
/// A configuration, tokenizer or index. The largest published `tokenizer.json` files take about 40 MB.
pub const MAX_TEXT_BYTES: usize = 128 << 20;
