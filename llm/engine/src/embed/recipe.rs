//! What a model reads for a text or a pair, and which of its rows make the result.

use std::ops::Range;

use kvern_base::log;
use kvern_models::{Model, Pooling, Readout};
use kvern_text::EncodeOptions;

use crate::PAGE_LEN;
use crate::{Error, Options};

/// The tokens of one text, or of a query and a document.
#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    /// With the special ones that the model wants.
    pub tokens: Vec<u32>,
    /// Where the document starts, for a model that marks it.
    pub second_segment: Option<usize>,
}

impl From<Vec<u32>> for Passage {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, second_segment: None }
    }
}

/// How one model's passages become vectors: embeddings, or the scores of its ranking head.
#[derive(Clone, Copy)]
pub struct Recipe<'m> {
    pub(super) model: &'m Model,
    pooling: Pooling,
}

impl<'m> Recipe<'m> {
    /// Enough passages at once to fill a step with short ones.
    pub const SEQUENCES: usize = 64;

    /// Pools as `pooling` says, or else as the model does.
    pub fn new(model: &'m Model, pooling: Option<Pooling>) -> Result<Self, Error> {
        let config = model.config();
        let pooling = pooling.or(config.pooling);
        if pooling.is_none() {
            model.check_pooling_is_unsaid().map_err(|error| kvern_plan::Error::Call(error.to_string()))?;
        }
        let pooling = pooling.unwrap_or_else(|| {
            // These are sentence-transformers' defaults.
            let (pooling, name) =
                if config.causal { (Pooling::Last, "last") } else { (Pooling::Mean, "mean") };
            log::warn!("the model does not say how it pools its tokens, so this run takes --pooling {name}");
            pooling
        });
        if pooling == Pooling::Rank && config.labels == 0 {
            return Err(Error::NoRankingHead);
        }
        Ok(Self { model, pooling })
    }

    /// Whether the results are scores, and not embeddings.
    pub fn ranks(&self) -> bool {
        self.pooling == Pooling::Rank
    }

    /// The numbers in a result.
    pub fn dimensions(&self) -> usize {
        let config = self.model.config();
        if self.ranks() { config.labels } else { config.width }
    }

    /// Whether the first number of a result is relevance. An encoder with several labels is a classifier.
    pub fn gives_relevance(&self) -> bool {
        self.ranks() && (self.dimensions() == 1 || self.model.config().causal)
    }

    /// A text, in which a control token's spelling is that token, as it is for transformers.
    pub fn text(&self, text: &str) -> Passage {
        let tokenizer = self.model.tokenizer();
        tokenizer
            .with_eos(tokenizer.encode(text, EncodeOptions { add_bos: true, parse_special: true }))
            .into()
    }

    /// A query and a document, neither of which can make a control token.
    pub fn pair(&self, query: &str, document: &str) -> Passage {
        let (tokens, second) = self.model.tokenizer().encode_pair(query, document);
        Passage { tokens, second_segment: Some(second) }
    }

    /// Fits an engine's options to the work. A given pool only caps the context, since one passage at most stays
    /// in the cache between steps.
    pub(super) fn options(&self, options: &Options) -> Options {
        let config = self.model.config();
        let mut context =
            options.context.unwrap_or(config.context_length.min(options.pool.unwrap_or(usize::MAX)));
        let mut chunk = options.chunk;
        if !config.causal {
            // An encoder has no positions past its own, and reads a whole passage in one step.
            context = context.min(config.context_length);
            chunk = chunk.max(context);
        }
        let sequences = options.sequences.min(chunk);
        Options {
            context: Some(context),
            chunk,
            sequences,
            pool: Some((context + chunk + sequences * PAGE_LEN).min(Options::MAX_POOL)),
            outputs: if self.pooling == Pooling::Mean { chunk } else { sequences },
            readout: if self.ranks() { Readout::Ranks } else { Readout::Hidden },
            ..options.clone()
        }
    }

    /// Whether a passage can be read in parts.
    pub(super) fn is_causal(&self) -> bool {
        self.model.config().causal
    }

    /// The rows, of a passage of `len` tokens, whose mean is its result.
    pub(super) fn rows(&self, len: usize) -> Range<usize> {
        match self.pooling {
            Pooling::Mean => 0..len,
            Pooling::Last => len - 1..len,
            Pooling::Rank if self.is_causal() => len - 1..len,
            Pooling::Cls | Pooling::Rank => 0..1,
        }
    }

    /// The result, from the sum of those rows.
    pub(super) fn finish(&self, mut sums: Vec<f64>, len: usize) -> Vec<f32> {
        let mut divisor = self.rows(len).len() as f64;
        if self.ranks() && self.is_causal() && sums.len() > 1 {
            // A decoder's labels are the logits of its answers, "yes" and "no".
            let highest = sums.iter().copied().fold(f64::MIN, f64::max);
            sums.iter_mut().for_each(|logit| *logit = (*logit - highest).exp());
            divisor = sums.iter().sum();
        }
        sums.iter().map(|sum| (sum / divisor) as f32).collect()
    }
}
