//! Tiny models with seeded random weights, for tests.
//!
//! The weights are sharp: attention is peaked and logits are spread, so a mistake in positions, heads or
//! the cache changes the result by much more than rounding does.

mod draft;
mod folder;
mod keys;

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use kvern_files::{GgufWriter, Metadata, StoredTensor, Strings};
use kvern_quant::DType;
use kvern_text::ChatTemplate;

use crate::{architectures, network};
pub use folder::Folder;

/// The control tokens, which take the first ids. The 256 bytes follow, then a few merged tokens.
pub const CONTROL_TOKENS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

/// The window of the architectures that have one.
pub const WINDOW: u32 = 48;

const MERGES: [&str; 8] = ["Ġ t", "h e", "Ġt he", "i n", "e r", "Ġ a", "o n", "r e"];

/// What to make. The default has two layers of F32 with widths that every block format can hold.
#[derive(Clone, Debug)]
pub struct TinyModel {
    /// The value of `general.architecture`. Layers take turns where it has two kinds, the full one second.
    pub architecture: &'static str,
    /// Chooses the weights. Models that differ only in `dtype` round the same numbers.
    pub seed: u64,
    /// The type of the matrices.
    pub dtype: DType,
    /// The number of layers.
    pub layers: u32,
    /// The length of an embedding.
    pub width: u32,
    /// The width inside a feed-forward block.
    pub ffn_width: u32,
    /// The number of query heads.
    pub heads: u32,
    /// The number of key and value heads.
    pub kv_heads: u32,
    /// The length of a head.
    pub head_dim: u32,
    /// The longest sequence.
    pub context_length: u32,
    /// Whether the head is the embedding table.
    pub tied: bool,
    /// Whether each matmul in a layer has a bias.
    pub biases: bool,
    /// Whether there is a ChatML template.
    pub chat_template: bool,
    /// A tensor in which to plant NaNs, such as `blk.1.ffn_down.weight`.
    pub nan_in: Option<&'static str>,
}

impl Default for TinyModel {
    fn default() -> Self {
        Self {
            architecture: "llama",
            seed: 0,
            dtype: DType::F32,
            layers: 2,
            width: 256,
            ffn_width: 512,
            heads: 4,
            kv_heads: 2,
            head_dim: 64,
            context_length: 1024,
            tied: false,
            biases: false,
            chat_template: true,
            nan_in: None,
        }
    }
}

/// A model's keys and tensors, which a test may edit before writing them.
#[derive(Clone, Debug)]
pub struct Contents {
    /// The keys and values.
    pub metadata: Metadata,
    /// The tensors, in the file's order.
    pub tensors: IndexMap<String, StoredTensor>,
}

impl TinyModel {
    /// Writes `tiny.gguf` in `folder`, and returns its path.
    pub fn write_in(&self, folder: &Path) -> PathBuf {
        let path = folder.join("tiny.gguf");
        self.contents().write(&path);
        path
    }

    /// Makes the keys and tensors.
    ///
    /// # Panics
    /// If the sizes are not those of a valid model.
    pub fn contents(&self) -> Contents {
        let metadata = self.metadata();
        let described = architectures::find(self.architecture).and_then(|found| found.describe(&metadata));
        let (config, model) = described.expect("valid keys");
        let has = |name: &str| match name {
            "output.weight" => !self.tied,
            "cls.weight" => true,
            _ if name.ends_with("exp_probs_b.bias") => true,
            _ => {
                name.ends_with("down_exps.scale")
                    || name.ends_with("scale.weight")
                    || self.biases && name.ends_with(".bias")
            }
        };
        let mut random = fastrand::Rng::with_seed(self.seed);
        let wanted = network::survey(&*model, &config, has).expect("valid sizes").tensors;
        let tensors = wanted.into_iter().map(|(name, shape)| {
            let tensor = self.tensor(&name, shape, &mut random);
            (name, tensor)
        });
        Contents { metadata, tensors: tensors.collect() }
    }

    fn tensor(&self, name: &str, shape: Vec<usize>, random: &mut fastrand::Rng) -> StoredTensor {
        // Uniform weights within ±√(3 / inputs) keep a vector's variance.
        let spread = |inputs: usize| 1.5 * (3.0 / inputs as f32).sqrt();
        let (dtype, centre, spread) = match *shape {
            _ if name.ends_with(".bias") => (DType::F32, 0.0, 0.5),
            // A recurrent state decays by this, slowly enough to outlast a page.
            _ if name.ends_with("ssm_a") => (DType::F32, -0.05, 0.04),
            [.., _, inputs] if self.dtype.bytes_for(inputs).is_some() && !is_float_in_files(name) => {
                (self.dtype, 0.0, spread(inputs))
            }
            [.., _, inputs] => (DType::F32, 0.0, spread(inputs)),
            _ => (DType::F32, 1.0, 0.5),
        };
        let values = (0..shape.iter().product()).map(|_| centre + spread * (2.0 * random.f32() - 1.0));
        let mut data = dtype.encode_to_vec(&values.collect::<Vec<_>>());
        if self.nan_in == Some(name) {
            // A float or a block's scale with every bit set is a NaN.
            data[..dtype.block_bytes()].fill(0xff);
        }
        StoredTensor { dtype, shape, data: data.into() }
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", self.architecture);
        metadata.insert("general.name", "Tiny");
        for (key, count) in [
            ("block_count", self.layers),
            ("context_length", self.context_length),
            ("embedding_length", self.width),
            ("feed_forward_length", self.ffn_width),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_dim),
            ("attention.value_length", self.head_dim),
            ("rope.dimension_count", self.head_dim),
        ] {
            metadata.insert(format!("{}.{key}", self.architecture), count);
        }
        for (key, value) in self.own_keys() {
            metadata.insert(format!("{}.{key}", self.architecture), value);
        }
        if ["bert", "nomic-bert"].contains(&self.architecture) {
            metadata.insert("tokenizer.ggml.token_type_count", 2_u32);
        }

        let merged = MERGES.map(|merge| merge.replace(' ', ""));
        let tokens: Strings =
            CONTROL_TOKENS.map(String::from).into_iter().chain(byte_spellings()).chain(merged).collect();
        let kinds: Vec<i32> =
            (0..tokens.len()).map(|id| if id < CONTROL_TOKENS.len() { 3 } else { 1 }).collect();
        metadata.insert("tokenizer.ggml.model", "gpt2");
        metadata.insert("tokenizer.ggml.pre", "gpt-2");
        metadata.insert("tokenizer.ggml.tokens", tokens);
        metadata.insert("tokenizer.ggml.token_type", kinds);
        metadata.insert("tokenizer.ggml.merges", Strings::from_iter(MERGES));
        metadata.insert("tokenizer.ggml.bos_token_id", 0_u32);
        metadata.insert("tokenizer.ggml.eos_token_id", 2_u32);
        metadata.insert("tokenizer.ggml.add_bos_token", false);
        if self.chat_template {
            metadata.insert("tokenizer.chat_template", ChatTemplate::CHATML);
        }
        metadata
    }
}

impl Contents {
    /// Writes a GGUF file.
    ///
    /// # Panics
    /// If it cannot be written.
    pub fn write(&self, path: &Path) {
        let table = self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.dtype, &*tensor.shape));
        let written = File::create(path).and_then(|file| {
            let mut writer = GgufWriter::new(BufWriter::new(file), &self.metadata, table)?;
            self.tensors.values().try_for_each(|tensor| writer.write_tensor(&tensor.data))?;
            writer.finish()
        });
        written.expect("a test can write its model");
    }
}

/// Whether a matrix is one that no matmul reads, and that converters leave as `F32`.
fn is_float_in_files(name: &str) -> bool {
    ["conv1d", "shortconv.conv", "ssm_norm", "ssm_d"].iter().any(|part| name.contains(part))
}

/// GPT-2 spells a printable byte as itself, and the others as the characters from U+0100 on.
fn byte_spellings() -> impl Iterator<Item = String> {
    let mut stand_ins = '\u{100}'..;
    (0..=u8::MAX).filter_map(move |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte).into()),
        _ => stand_ins.next().map(String::from),
    })
}
