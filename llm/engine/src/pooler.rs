//! Which rows of a model's output make a text's embedding, or its ranking scores.

use std::ops::Range;

use kvern_base::log;
use kvern_models::{Model, Pooling, Readout};

use crate::{Error, Options, PAGE_LEN};

/// How one model's rows are pooled into a vector: an embedding, or the scores of its ranking head.
#[derive(Clone, Copy, Debug)]
pub struct Pooler {
    pooling: Pooling,
    /// Whether the result comes from all rows but the first `skipped`, and not from one.
    is_mean: bool,
    skipped: usize,
    is_causal: bool,
    /// Whether the model scores all rows of a step against each other, which takes the square of their number.
    has_dense_attention: bool,
    dimensions: usize,
    trained_context: usize,
}

impl Pooler {
    /// Enough sequences to fill a step with short texts.
    pub const SEQUENCES: usize = 64;

    /// Pools as `pooling` says, or else as the model does.
    pub fn new(model: &Model, pooling: Option<Pooling>) -> Result<Self, Error> {
        let config = model.config();
        let pooling = match pooling.or(config.pooling) {
            Some(pooling) => pooling,
            None => default_pooling(model)?,
        };
        if pooling == Pooling::Rank && config.labels == 0 {
            return Err(Error::NoRankingHead);
        }
        Ok(Self {
            pooling,
            is_mean: pooling == Pooling::Mean || (pooling == Pooling::Rank && config.ranks_by_mean),
            skipped: 0,
            is_causal: config.causal,
            has_dense_attention: model.cache().full.arrays.is_empty() && model.cache().windows.is_empty(),
            dimensions: if pooling == Pooling::Rank { config.labels } else { config.pooled_width },
            trained_context: config.context_length,
        })
    }

    /// Leaves a text's first tokens out of a mean.
    pub fn skipping(self, skipped: usize) -> Self {
        Self { skipped, ..self }
    }

    /// Whether the results are scores, and not embeddings.
    pub fn ranks(&self) -> bool {
        self.pooling == Pooling::Rank
    }

    /// The numbers in a result.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// Whether the first number of a result is relevance. An encoder with several labels is a classifier.
    pub fn gives_relevance(&self) -> bool {
        self.ranks() && (self.dimensions == 1 || self.is_causal)
    }

    /// Fits an engine's options to the work. A given KV pool only caps the context, since nothing stays cached.
    pub fn options(&self, options: &Options) -> Options {
        let largest = self.trained_context.min(options.pool.unwrap_or(usize::MAX));
        let mut context = options.context.unwrap_or(largest);
        let mut chunk = options.chunk;
        if !self.is_causal {
            // An encoder has no positions past its own, and reads a whole text in one step.
            context = context.min(self.trained_context);
            chunk = chunk.max(context);
            if self.has_dense_attention {
                chunk = chunk.min(self.trained_context);
            }
        }
        let sequences = options.sequences.min(chunk);
        Options {
            context: Some(context),
            chunk,
            sequences,
            pool: Some((context + chunk + sequences * PAGE_LEN).min(Options::MAX_POOL)),
            outputs: if self.is_mean { chunk } else { sequences },
            drafts: 0,
            readout: if self.ranks() { Readout::Ranks } else { Readout::Hidden },
            ..options.clone()
        }
    }

    /// Whether a text can be read in parts.
    pub(crate) fn is_causal(&self) -> bool {
        self.is_causal
    }

    /// The rows, of a text of `len` tokens, whose mean is its result.
    pub(crate) fn rows(&self, len: usize) -> Range<usize> {
        match self.pooling {
            _ if self.is_mean => self.skipped.min(len - 1)..len,
            Pooling::Last => len - 1..len,
            Pooling::Rank if self.is_causal => len - 1..len,
            _ => 0..1,
        }
    }

    /// Adds one of those rows to their sum.
    pub(crate) fn add(&self, sums: &mut Vec<f64>, row: &[f32]) {
        sums.resize(self.dimensions, 0.0);
        for (sum, &number) in sums.iter_mut().zip(row) {
            *sum += f64::from(number);
        }
    }

    /// The result, from that sum.
    pub(crate) fn finish(&self, sums: &[f64], len: usize) -> Vec<f32> {
        if self.ranks() && self.is_causal && sums.len() > 1 {
            // A decoder's labels are the logits of its answers, "yes" and "no".
            return softmax(sums);
        }
        let rows = self.rows(len).len() as f64;
        sums.iter().map(|sum| (sum / rows) as f32).collect()
    }
}

/// These are sentence-transformers' defaults.
fn default_pooling(model: &Model) -> Result<Pooling, Error> {
    model.check_pooling_is_unsaid().map_err(|error| kvern_plan::Error::Call(error.to_string()))?;
    let (pooling, name) =
        if model.config().causal { (Pooling::Last, "last") } else { (Pooling::Mean, "mean") };
    log::warn!("the model does not say how it pools its tokens, so this run takes --pooling {name}");
    Ok(pooling)
}

fn softmax(logits: &[f64]) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f64::MIN, f64::max);
    let weights = logits.iter().map(|logit| (logit - highest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| (weight / total) as f32).collect()
}
