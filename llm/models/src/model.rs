//! A model that has passed every check and is ready to build its graph.

use std::path::Path;

use kvern_files::{Metadata, StoredTensor, TensorEntry, TensorSource};
use kvern_graph::{BuildError, Graph};
use kvern_text::{ChatTemplate, Tokenizer};

use crate::error::{Fault, invalid};
use crate::keys::Keys;
use crate::{Checkpoint, Config, Error, GraphLimits, architectures, decoder, rope};

/// A decoder's description, its tokenizer and its mapped weights.
pub struct Model {
    checkpoint: Checkpoint,
    config: Config,
    tokenizer: Tokenizer,
}

impl Model {
    /// Opens and checks a GGUF file, any shard of one, or a safetensors folder. It reads no weights.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Checkpoint::open(path)?)
    }

    /// Checks the keys, the tokenizer and every tensor's type and shape. A feature that kvern lacks is
    /// refused by name.
    pub fn new(mut checkpoint: Checkpoint) -> Result<Self, Error> {
        match check(&mut checkpoint) {
            Ok((config, tokenizer)) => Ok(Self { checkpoint, config, tokenizer }),
            Err(fault) => Err(fault.at(&checkpoint.path)),
        }
    }

    /// The keys and values, in GGUF's terms.
    pub fn metadata(&self) -> &Metadata {
        self.checkpoint.metadata()
    }

    /// Every tensor as it is stored.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.checkpoint.tensors()
    }

    /// The sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Compiles the chat template, if there is one. A model whose template is broken can still complete text.
    pub fn chat_template(&self) -> Result<Option<ChatTemplate>, Error> {
        ChatTemplate::from_metadata(self.metadata())
            .map_err(|error| Fault::Text(error).at(&self.checkpoint.path))
    }

    /// Builds the graph for batches within `limits`. Its weights are found in this model.
    ///
    /// Its counts are `tokens`, `sequences` and `outputs`, and its output is `logits`, `[outputs, vocabulary]`.
    /// Its inputs, all `I32`, are in this order:
    ///
    /// | Input | Shape | Holds |
    /// |---|---|---|
    /// | `ids` | `[tokens]` | The tokens |
    /// | `positions` | `[tokens]` | Their positions for RoPE |
    /// | `slots` | `[tokens]` | Where each is cached: `page * page_len + slot` |
    /// | `spans` | `[tokens, 3]` | Its row of the page table, its first visible index and one past its last |
    /// | `page_table` | `[sequences, pages_per_sequence]` | Each sequence's pages |
    /// | `output_rows` | `[outputs]` | The tokens whose logits are wanted |
    pub fn graph(&self, limits: &GraphLimits) -> Result<Graph, BuildError> {
        decoder::graph(&self.config, &self.checkpoint.weights, limits)
    }
}

/// Tensors in GGUF's conventions, with vectors as `F32`. An imported one may be rearranged on each call.
impl TensorSource for Model {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.checkpoint.weights.tensor(name)
    }
}

fn check(checkpoint: &mut Checkpoint) -> Result<(Config, Tokenizer), Fault> {
    checkpoint.model_fault.take().map_or(Ok(()), Err)?;
    if checkpoint.weights.entries.is_empty() {
        return invalid!("the file holds no tensors, only metadata such as a vocabulary");
    }
    if let Some(kind @ ("adapter" | "imatrix")) = checkpoint.metadata.get("general.type")? {
        return invalid!("this is an {kind} for a model, not the model itself");
    }
    let architecture = architectures::find(checkpoint.metadata.require("general.architecture")?)?;
    let tokenizer = checkpoint.take_tokenizer()?;
    let Checkpoint { metadata, weights, .. } = &*checkpoint;
    let mut config = (architecture.describe)(Keys { metadata, architecture: architecture.name })?;

    // Fine-tuning often adds a padding token and gives it no embedding.
    if let Some((_, &[rows, _])) = weights.describe("token_embd.weight")
        && (1..config.vocabulary).contains(&rows)
        && (rows..config.vocabulary).all(|id| tokenizer.is_control(id as u32))
    {
        config.vocabulary = rows;
    }
    weights.check(&config)?;
    if let Some(divisors) = weights.tensor(rope::DIVISORS) {
        config.rope.divide(&divisors.dtype.decode_to_vec(&divisors.data))?;
    }
    Ok((config, tokenizer))
}
