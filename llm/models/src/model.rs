//! A model that has passed every check and is ready to build its graph.

use std::path::Path;
use std::sync::Arc;

use kvern_files::{FileStamp, Metadata, StoredTensor, TensorEntry, TensorSource};
use kvern_graph::{BuildError, Graph};
use kvern_text::{ChatTemplate, Tokenizer};

use crate::error::{Fault, invalid};
use crate::{CacheLayout, Config, Error, GraphLimits, ModelFiles, Pooling, architectures, decoder, import};

/// A decoder's description, its tokenizer and its mapped weights.
pub struct Model {
    files: ModelFiles,
    config: Config,
    cache: CacheLayout,
    tokenizer: Arc<Tokenizer>,
}

impl Model {
    /// Opens and checks a GGUF file, any shard of one, or a safetensors folder. It reads no weights.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(ModelFiles::open(path)?)
    }

    /// Checks the keys, the tokenizer and every tensor's type and shape. A feature that kvern lacks is
    /// refused by name.
    pub fn new(mut files: ModelFiles) -> Result<Self, Error> {
        match check(&mut files) {
            Ok((config, tokenizer)) => {
                Ok(Self { files, cache: config.cache(), config, tokenizer: Arc::new(tokenizer) })
            }
            Err(fault) => Err(fault.at(&files.path)),
        }
    }

    /// The keys and values, in GGUF's terms.
    pub fn metadata(&self) -> &Metadata {
        self.files.metadata()
    }

    /// Every tensor's name, type and shape. [`TensorSource::tensor`] gives the data.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorEntry> {
        self.files.tensors()
    }

    /// The sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What its layers keep of a sequence between steps.
    pub fn cache(&self) -> &CacheLayout {
        &self.cache
    }

    /// A hash of all that decides the numbers that a graph with these limits caches: the keys, with any overrides, and
    /// the files. Those are known by path, size and time of change, as reading them would take too long.
    pub fn fingerprint(&self, limits: &GraphLimits) -> [u8; 32] {
        let keys: Vec<_> = self.metadata().iter().filter(|(key, _)| !key.starts_with("tokenizer.")).collect();
        let files = (&self.files.path, self.tensors().map(|tensor| tensor.bytes()).sum::<usize>());
        // LongRoPE has other frequencies for a long context.
        let rope = self
            .config
            .full
            .rope
            .as_ref()
            .map(|rope| rope.frequencies(limits.pages_per_sequence * limits.page_len));
        blake3::hash(format!("{keys:?} {files:?} {rope:?}").as_bytes()).into()
    }

    /// The tokenizer, which samplers and grammars share.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// Compiles the chat template, if there is one. A model whose template is broken can still complete text.
    pub fn chat_template(&self) -> Result<Option<ChatTemplate>, Error> {
        ChatTemplate::from_metadata(self.metadata()).map_err(|error| Fault::Text(error).at(&self.files.path))
    }

    /// For a model that does not say how it pools: fails if it may say so in a file that the hub's cache lacks.
    pub fn check_pooling_is_unsaid(&self) -> Result<(), Error> {
        let path = &self.files.path;
        import::check_pooling_is_unsaid(path).map_err(|fault| fault.at(path))
    }

    /// Builds the graph for batches within `limits`. Its weights are found in this model.
    ///
    /// Its counts are `tokens`, `sequences` and `outputs`, and its one output is `logits`, which has a row
    /// for each of those, of the kind that the limits ask for.
    /// Its inputs, all `I32`, are in this order:
    ///
    /// | Input | Shape | Holds |
    /// |---|---|---|
    /// | `ids` | `[tokens]` | The tokens |
    /// | `positions` | `[tokens]` | Their positions for RoPE |
    /// | `slots` | `[tokens]` | Where each is cached: `page * page_len + slot` |
    /// | `spans` | `[tokens, 3]` | Its row of the page table, its first visible index and one past its last |
    /// | `page_table` | `[sequences, pages_per_sequence]` | Each sequence's pages |
    /// | `output_rows` | `[outputs]` | The tokens whose results are wanted |
    /// | `sliding_slots`, `sliding_spans`, `sliding_page_table` | As above | If there is a window: the sliding layers' own pages |
    /// | `state_slots` | `[tokens, 2]` | If there is recurrent state: see [`Slot`](kvern_graph::Slot) |
    /// | `segments` | `[tokens]` | If there are segments: the one that each token is in |
    pub fn graph(&self, limits: &GraphLimits) -> Result<Graph, BuildError> {
        decoder::graph(&self.config, &|name| self.files.weights.dtype(name), limits)
    }
}

/// Tensors in GGUF's conventions, with vectors as `F32`. An imported one may be rearranged on each call.
impl TensorSource for Model {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.files.weights.tensor(name)
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        &self.files.stamps
    }
}

fn check(files: &mut ModelFiles) -> Result<(Config, Tokenizer), Fault> {
    if files.model_fault.is_none() && files.weights.tensors.is_empty() {
        return invalid!("the file holds no tensors, only metadata such as a vocabulary");
    }
    let (mut config, tokenizer) = describe(files)?;
    let weights = &mut files.weights;
    weights.check(&config)?;
    if let Some(rope) = &mut config.full.rope {
        rope.divide(|name| weights.tensor(name).map(|tensor| tensor.dtype.decode_to_vec(&tensor.data)))?;
    }
    Ok((config, tokenizer))
}

/// Checks the keys and the tokenizer, which needs neither all the tensors nor their data.
pub(crate) fn describe(files: &mut ModelFiles) -> Result<(Config, Tokenizer), Fault> {
    files.model_fault.take().map_or(Ok(()), Err)?;
    if let Some(kind @ ("adapter" | "imatrix")) = files.metadata.get("general.type")? {
        return invalid!("this is an {kind} for a model, not the model itself");
    }
    let architecture = architectures::find(files.metadata.require("general.architecture")?)?;
    let mut tokenizer = files.take_tokenizer()?;
    let (mut config, weights) = (architecture.config(&files.metadata)?, &files.weights);

    // Fine-tuning often adds a padding token and gives it no embedding.
    if let Some(&[rows, _]) = weights.tensors.get("token_embd.weight").map(|table| &*table.entry.shape)
        && (1..config.vocabulary).contains(&rows)
        && (rows..config.vocabulary).all(|id| tokenizer.is_control(id as u32))
    {
        config.vocabulary = rows;
    }
    // Files name labels that have no head, and have heads that name no labels and no pooling.
    config.labels = if weights.has("cls.output.weight") { config.labels.max(1) } else { 0 };
    config.pooling = config.pooling.or((config.labels > 0).then_some(Pooling::Rank));
    if config.generates() {
        tokenizer.leave_texts_open();
    }
    Ok((config, tokenizer))
}
