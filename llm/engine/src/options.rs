//! The sizes and types that an engine is built for.

use kvern_base::log;
use kvern_graph::Graph;
use kvern_models::{GraphLimits, Model};
use kvern_plan::Profile;
use kvern_quant::DType;

use crate::Error;
use crate::error::check_range;
use crate::pages::PAGE_LEN;

/// The longest context. Past it, positions are not exact as `f32`.
const MAX_CONTEXT: usize = 1 << 24;
/// The most tokens in a step.
const MAX_CHUNK: usize = 1 << 16;

/// The sizes and types that an [`Engine`](crate::Engine) is built for. Only the types affect its logits.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most tokens in a sequence; by default, as many as the model was trained on.
    /// Memory follows the tokens held, so a large context is free.
    pub context: Option<usize>,
    /// The most tokens in a step.
    pub chunk: usize,
    /// The most sequences open at once.
    pub sequences: usize,
    /// The tokens that the cache holds over all sequences, which caps the context. By default each can fill that.
    pub pool: Option<usize>,
    /// The most rows of logits from a step.
    pub outputs: usize,
    /// How keys are cached: `F16` or `F32`.
    pub key_type: DType,
    /// How values are cached: `F16` or `F32`.
    pub value_type: DType,
    /// Where the time of each step is recorded.
    pub profile: Option<Profile>,
}

impl Default for Options {
    fn default() -> Self {
        let (key_type, value_type) = (DType::F16, DType::F16);
        let (context, pool, profile) = Default::default();
        Self { context, chunk: 512, sequences: 1, pool, outputs: 1, key_type, value_type, profile }
    }
}

impl Options {
    /// The most tokens in the whole cache, whose slots are numbered in `i32`.
    pub const MAX_POOL: usize = 1 << 30;

    /// The graph that an engine with these options runs.
    pub fn graph(&self, model: &Model) -> Result<Graph, Error> {
        Ok(model.graph(&self.resolve(model)?.1)?)
    }

    /// The memory that each token held takes in the cache.
    pub fn bytes_a_token(&self, model: &Model) -> usize {
        model.config().keys_per_token() * (self.key_type.block_bytes() + self.value_type.block_bytes())
    }

    /// The context, and the limits of the graph.
    pub(crate) fn resolve(&self, model: &Model) -> Result<(usize, GraphLimits), Error> {
        let Self { chunk, sequences, outputs, key_type, value_type, .. } = *self;
        let trained = model.config().context_length;
        let pool = self.pool.unwrap_or(Self::MAX_POOL);
        check_range("the KV pool", pool, 1, Self::MAX_POOL)?;
        let context = self.context.unwrap_or(trained.min(MAX_CONTEXT).min(pool));
        check_range("the context", context, 1, MAX_CONTEXT)?;
        check_range("the context, which must fit the KV pool,", context, 1, pool)?;
        let pages_per_sequence = context.div_ceil(PAGE_LEN);
        check_range("the number of tokens in a step", chunk, 1, MAX_CHUNK)?;
        check_range("the number of sequences", sequences, 1, Self::MAX_POOL / PAGE_LEN / pages_per_sequence)?;
        check_range("the number of outputs", outputs, 1, MAX_CHUNK)?;
        if let Some(dtype) =
            [key_type, value_type].into_iter().find(|t| !matches!(t, DType::F16 | DType::F32))
        {
            return Err(Error::CacheType(dtype));
        }
        if context > trained {
            log::warn!("the model was trained on {trained} tokens, so it may write nonsense beyond them");
        }
        let tokens = chunk.min(context * sequences);
        let limits = GraphLimits {
            tokens,
            sequences,
            outputs: outputs.min(tokens),
            pages: self.pool.map_or(pages_per_sequence * sequences, |tokens| tokens.div_ceil(PAGE_LEN)),
            pages_per_sequence,
            page_len: PAGE_LEN,
            key_type,
            value_type,
        };
        Ok((context, limits))
    }
}
