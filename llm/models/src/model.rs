//! A model that has passed every check and is ready to build its graph.

use std::path::Path;
use std::sync::Arc;

use kvern_files::{DeviceCopies, FileStamp, Metadata, StoredTensor, TensorEntry, TensorSource};
use kvern_graph::{BuildError, Graph};
use kvern_text::{ChatTemplate, Tokenizer};

use crate::architectures;
use crate::cache::CacheLayout;
use crate::check::{check_divisors, check_draft_head, check_tensors};
use crate::config::{Config, Pooling};
use crate::error::{Error, Fault, invalid, unsupported};
use crate::files::ModelFiles;
use crate::import::check_pooling_is_unsaid;
use crate::legacy;
use crate::limits::GraphLimits;
use crate::network::{self, Forward};
use crate::weights::layer_of;

/// A model's architecture, its tokenizer and its mapped weights. Threads can share it.
pub struct Model {
    pub(crate) files: ModelFiles,
    config: Config,
    pub(crate) network: Box<dyn Forward>,
    cache: CacheLayout,
    /// The cache of any draft head in its files, or why that head cannot run.
    pub(crate) draft_cache: Result<Option<CacheLayout>, String>,
    tokenizer: Arc<Tokenizer>,
    /// The weights that back ends have loaded, which all graphs of this model share.
    copies: DeviceCopies,
}

impl Model {
    /// Opens and checks a GGUF file, any shard of one, or a safetensors folder. It reads no weights.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(ModelFiles::open(path)?)
    }

    /// Checks the keys, the tokenizer and every tensor's type and shape. A feature that kvern lacks is
    /// refused by name.
    pub fn new(mut files: ModelFiles) -> Result<Self, Error> {
        let (Description { config, network, tokenizer }, cache) =
            check(&mut files).map_err(|fault| fault.at(&files.path))?;
        let draft_cache =
            check_draft_head(&mut files.weights, &config, &*network).map_err(|fault| fault.to_string());
        Ok(Self {
            files,
            config,
            network,
            cache,
            draft_cache,
            tokenizer: Arc::new(tokenizer),
            copies: DeviceCopies::default(),
        })
    }

    /// The file or folder that it was opened from.
    pub fn path(&self) -> &Path {
        &self.files.path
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

    /// Whether its files hold a [`DraftHead`](crate::DraftHead), even one that cannot run.
    pub fn has_draft_head(&self) -> bool {
        !matches!(self.draft_cache, Ok(None))
    }

    /// A hash that tells this model from others: of its keys, with any overrides, its adapters and its files. Those
    /// are known by path, size and time of change, as reading them would take too long.
    pub fn fingerprint(&self) -> [u8; 32] {
        let keys: Vec<_> = self.metadata().iter().filter(|(key, _)| !key.starts_with("tokenizer.")).collect();
        let mut files: Vec<_> = self.files.stamps.iter().map(|stamp| stamp.version()).collect();
        files.sort();
        blake3::hash(format!("{keys:?} {files:?} {:?}", self.adapters()).as_bytes()).into()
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
        check_pooling_is_unsaid(path).map_err(|fault| fault.at(path))
    }

    /// Builds the graph for batches within `limits`. Its weights are found in this model.
    ///
    /// Its counts are [`GraphCount`](crate::GraphCount)s and its inputs [`GraphInput`](crate::GraphInput)s, each known
    /// by its name. Its output `logits` has a row for each output row, of the kind that the limits ask for.
    pub fn graph(&self, limits: &GraphLimits) -> Result<Graph, BuildError> {
        network::graph(&*self.network, &self.config, &self.files.weights, limits)
    }

    /// The same for the encoder of a model that [transcribes](Config::transcribes). Its output has a row for each token.
    pub fn encoder_graph(&self, limits: &GraphLimits) -> Result<Graph, BuildError> {
        network::encoder_graph(&*self.network, &self.config, &self.files.weights, limits)
    }
}

/// Tensors in GGUF's conventions, with vectors as `F32`. An imported one may be rearranged on each call.
impl TensorSource for Model {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.files.weights.tensor(name)
    }

    fn device_copies(&self) -> Option<&DeviceCopies> {
        Some(&self.copies)
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        &self.files.stamps
    }
}

fn check(files: &mut ModelFiles) -> Result<(Description, CacheLayout), Fault> {
    if files.model_fault.is_none() && files.weights.tensors.is_empty() {
        return invalid!("the file holds no tensors, only metadata such as a vocabulary");
    }
    let description = describe(files)?;
    let cache = check_tensors(&mut files.weights, &description.config, &*description.network)?;
    check_divisors(&files.weights)?;
    Ok((description, cache))
}

/// What the keys say of a model.
pub(crate) struct Description {
    pub config: Config,
    pub network: Box<dyn Forward>,
    tokenizer: Tokenizer,
}

/// Checks the keys and the tokenizer, which needs neither all the tensors nor their data.
pub(crate) fn describe(files: &mut ModelFiles) -> Result<Description, Fault> {
    files.model_fault.take().map_or(Ok(()), Err)?;
    if let Some(kind @ ("adapter" | "imatrix")) = files.metadata.get("general.type")? {
        let flag = if kind == "adapter" { "--lora" } else { "quantize --imatrix" };
        return invalid!("this is an {kind} for a model, not the model itself; {flag} gives it to one");
    }
    if files.metadata.value("prism.hadamard.version").is_some() {
        return unsupported!("weights with a Hadamard transform folded in (prism.hadamard.version)");
    }
    let architecture = architectures::find(files.metadata.require("general.architecture")?)?;
    let mut tokenizer = files.take_tokenizer()?;
    legacy::upgrade(architecture.name, &mut files.metadata, &mut files.weights)?;
    let (mut config, network) = architecture.describe(&files.metadata)?;
    let weights = &files.weights;

    // Fine-tuning often adds a padding token and gives it no embedding.
    if let Some(&[rows, _]) = weights.tensors.get("token_embd.weight").map(|table| &*table.entry.shape)
        && (1..config.vocabulary).contains(&rows)
        && (rows..config.vocabulary).all(|id| tokenizer.is_control(id as u32))
    {
        config.vocabulary = rows;
    }
    // No key says how far the table of n-grams is padded.
    if let Some(hash) = &mut config.ngrams
        && let Some(&[rows, _]) =
            weights.tensors.get("per_layer_token_embd.weight").map(|table| &*table.entry.shape)
    {
        hash.table_rows = hash.table_rows.max(rows);
    }
    // llama.cpp's converter can write a model's draft layers to a file of their own.
    let first_layer = weights.tensors.keys().filter_map(|name| layer_of(name)).min();
    config.only_drafts |= config.draft_layers > 0 && first_layer == Some(config.layers);
    // Files name labels that have no head, and have heads that name no labels and no pooling.
    config.labels = if weights.has("cls.output.weight") { config.labels.max(1) } else { 0 };
    config.pooling = config.pooling.or((config.labels > 0).then_some(Pooling::Rank));
    if config.generates() {
        tokenizer.leave_texts_open();
    }
    Ok(Description { config, network, tokenizer })
}
