//! A loaded model that embeds or ranks.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kvern_runtime::{Event, Input, Norm, Passage, Pool, Pooler, Runtime};

use super::ModelOptions;
use super::errors::runtime_error;
use crate::{Error, Result};

/// What is made of an embedding.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    prompt_name: Option<String>,
    dimensions: Option<usize>,
    unscaled: bool,
}

impl EmbedOptions {
    /// Whole vectors of unit length.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the model's prompt of this name, such as `query`, before each text, in place of its default prompt. The
    /// empty name is that of none.
    pub fn prompt_name(self, name: impl Into<String>) -> Self {
        Self { prompt_name: Some(name.into()), ..self }
    }

    /// Keeps only this many numbers from the start. Only a model that was trained for that loses little by it.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// Whether a vector is then scaled to unit length, as it is by default.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { unscaled: !normalize, ..self }
    }
}

/// A model that turns texts into vectors or, if it is a reranker, scores documents for a query.
///
/// Any number of threads may share it, and their texts are batched. A text that is longer than the context is an error,
/// and is never cut.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = kvern_models::testing::TinyModel::default().write_in(folder.path());
/// let embedder = kvern::Embedder::load(path)?;
/// let vectors = embedder.embed(&["rye", "barley"])?;
/// let similarity: f32 = vectors[0].iter().zip(&vectors[1]).map(|(a, b)| a * b).sum();
/// assert!(similarity.abs() < 1.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Embedder {
    runtime: Arc<Runtime>,
    pooler: Pooler,
}

impl Embedder {
    /// Loads what [`Model::load`](super::Model::load) takes, or an encoder such as BERT.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &ModelOptions::new())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let (runtime, pooler) = options.load_to_pool(source.as_ref())?;
        Ok(Self { runtime, pooler })
    }

    /// The most tokens in a text.
    pub fn context(&self) -> usize {
        self.runtime.context()
    }

    /// The numbers in a whole embedding.
    pub fn dimensions(&self) -> usize {
        self.pooler.dimensions()
    }

    /// Whether it is a reranker.
    pub fn ranks(&self) -> bool {
        self.pooler.gives_relevance()
    }

    /// A vector of unit length for each text. A classifier gives its raw score for each label.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        self.embed_with(texts, &EmbedOptions::new())
    }

    /// [`embed`](Self::embed), with options.
    pub fn embed_with(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Vec<Vec<f32>>> {
        if self.ranks() {
            return Err(Error::argument("the model is a reranker, and gives no embeddings"));
        }
        let passages = texts.iter().map(|text| Passage::Text(text.as_ref().into())).collect();
        let norm = if options.unscaled { Norm::None } else { Norm::EUCLIDEAN };
        self.pool(Pool {
            prompt_name: options.prompt_name.clone(),
            dimensions: options.dimensions,
            norm,
            ..Pool::new(passages)
        })
    }

    /// The relevance of each document, in their order. A cross-encoder's scores are raw, and may be negative.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<f32>> {
        if !self.ranks() {
            return Err(Error::argument("the model is no reranker"));
        }
        let query = Arc::<str>::from(query);
        let pair = |document: &str| Passage::Pair { query: query.clone(), document: document.into() };
        let passages = documents.iter().map(|document| pair(document.as_ref())).collect();
        let scores = self.pool(Pool::new(passages))?;
        Ok(scores.iter().map(|scores| scores[0]).collect())
    }

    fn pool(&self, pool: Pool) -> Result<Vec<Vec<f32>>> {
        let mut vectors = vec![Vec::new(); pool.passages.len()];
        for update in self.runtime.run(Input::Pool(pool).into()).map_err(runtime_error)? {
            for event in update.events {
                match event {
                    Event::Pooled(vector) => vectors[update.index] = vector,
                    Event::Failed(error) => return Err(runtime_error(error)),
                    _ => unreachable!("a passage has only its last event"),
                }
            }
        }
        Ok(vectors)
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("dimensions", &self.dimensions()).finish_non_exhaustive()
    }
}
