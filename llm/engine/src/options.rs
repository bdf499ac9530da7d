//! The sizes and types that an engine is built for.

use std::collections::BTreeMap;

use kvern_base::log;
use kvern_graph::Graph;
use kvern_models::{DraftHead, GraphLimits, Model, Readout};
use kvern_plan::Profile;
use kvern_quant::DType;

use crate::cache::{CacheTypes, PAGE_LEN, StateSizes};
use crate::error::{Error, check_range};

/// The longest context. Past it, positions are not exact as `f32`.
const MAX_CONTEXT: usize = 1 << 24;
/// The most tokens in a step.
const MAX_CHUNK: usize = 1 << 16;

/// The sizes and types that an [`Engine`](crate::Engine) is built for. Only the types affect its logits, and with
/// LongRoPE the context.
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
    /// The most drafted tokens in a step, over all sequences. Each has a row of logits beyond `outputs`.
    pub drafts: usize,
    /// Whether prompts may have [media](crate::MediaSpan). It does not change the logits of those that have none.
    pub media: bool,
    /// What a row of a step's output is.
    pub readout: Readout,
    /// The memory for checkpoints of sliding and recurrent layers. It is raised to hold two.
    pub checkpoint_bytes: usize,
    /// How keys are cached: one of [`Self::CACHE_TYPES`].
    pub key_type: DType,
    /// How values are cached: one of [`Self::CACHE_TYPES`].
    pub value_type: DType,
    /// Where the time of each step is recorded.
    pub profile: Option<Profile>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            context: None,
            chunk: 512,
            sequences: 1,
            pool: None,
            outputs: 1,
            drafts: 0,
            media: false,
            readout: Readout::Logits,
            checkpoint_bytes: 256 << 20,
            key_type: DType::F16,
            value_type: DType::F16,
            profile: None,
        }
    }
}

impl Options {
    /// The most tokens in the whole cache, whose slots are numbered in `i32`.
    pub const MAX_POOL: usize = 1 << 30;
    /// The most drafted tokens in a step.
    pub const MAX_DRAFTS: usize = 256;
    /// The types that keys and values can be cached as.
    pub const CACHE_TYPES: [DType; 5] = [DType::F16, DType::BF16, DType::F32, DType::Q8_0, DType::Q4_0];

    /// The graph that an engine with these options runs.
    pub fn graph(&self, model: &Model) -> Result<Graph, Error> {
        Ok(model.graph(&self.resolve(model)?.1)?)
    }

    /// The memory that each token held takes in the layers that see all tokens.
    pub fn bytes_a_token(&self, model: &Model) -> usize {
        self.cache_types().bytes(&model.cache().full, 1)
    }

    /// What a draft head adds to that.
    pub fn head_bytes_a_token(&self, head: &DraftHead) -> usize {
        self.cache_types().bytes(&head.cache().full, 1)
    }

    /// The most memory that windows, recurrent state and their checkpoints take, however many tokens are held.
    pub fn state_bytes(&self, model: &Model) -> usize {
        let sizes = self.state_sizes(model, self.context.unwrap_or(model.config().context_length));
        // Counts that an engine would refuse must not overflow first.
        sizes.open_bytes(self.sequences.min(MAX_CHUNK), self.chunk.min(MAX_CHUNK)) + sizes.budget
    }

    pub(crate) fn state_sizes(&self, model: &Model, context: usize) -> StateSizes {
        let mut sizes = StateSizes::new(model.cache(), self.cache_types(), context);
        sizes.set_budget(self.checkpoint_bytes, self.pool_pages(context));
        sizes.drafts = self.drafts;
        sizes
    }

    fn cache_types(&self) -> CacheTypes {
        CacheTypes { keys: self.key_type, values: self.value_type }
    }

    fn pool_pages(&self, context: usize) -> usize {
        match self.pool {
            Some(tokens) => tokens.div_ceil(PAGE_LEN),
            None => context.div_ceil(PAGE_LEN).saturating_mul(self.sequences),
        }
    }

    /// The context, and the limits of the graph.
    pub(crate) fn resolve(&self, model: &Model) -> Result<(usize, GraphLimits), Error> {
        let Self { chunk, sequences, outputs, drafts, readout, key_type, value_type, .. } = *self;
        if model.config().only_drafts {
            return Err(Error::OnlyDrafts);
        }
        if model.config().transcribes() {
            return Err(Error::OnlyTranscribes);
        }
        if matches!(readout, Readout::Logits) && !model.config().generates() {
            return Err(Error::NotGenerative(model.config().architecture));
        }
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
        check_range("the number of drafted tokens", drafts, 0, Self::MAX_DRAFTS)?;
        if let Some(dtype) = [key_type, value_type].into_iter().find(|t| !Self::CACHE_TYPES.contains(t)) {
            return Err(Error::CacheType(dtype));
        }
        if model.config().has_fixed_context {
            check_range("the context, which this model cannot stretch,", context, 1, trained)?;
        } else if context > trained {
            log::warn!("the model was trained on {trained} tokens, so it may write nonsense beyond them");
        }
        let tokens = chunk.min(context * sequences);
        let sizes = self.state_sizes(model, context);
        // The search for a first NaN runs one sequence more.
        let holders = sequences + 1;
        let mut window_pages = BTreeMap::new();
        for window in &sizes.windows {
            let open_tokens = window.open_pages(holders, tokens) * PAGE_LEN;
            check_range("the number of tokens in all windows", open_tokens, 0, Self::MAX_POOL / 2)?;
            window_pages.insert(window.len, sizes.pages(window, holders, tokens));
        }
        let limits = GraphLimits {
            tokens,
            sequences,
            outputs: (outputs + drafts).min(tokens),
            pages: self.pool_pages(context),
            pages_per_sequence,
            page_len: PAGE_LEN,
            window_pages,
            state_slots: sizes.slots(holders, tokens),
            media: self.media,
            hidden: false,
            readout,
            key_type,
            value_type,
        };
        Ok((context, limits))
    }
}
