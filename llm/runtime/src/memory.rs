//! The sizes of the KV pool and of the checkpoints, when nobody gives them, and the memory that a model then takes.

use kvern_base::log;
use kvern_models::{DraftHead, Model, Readout};

use crate::Options;

/// A pool is never smaller than this, or than the context that was asked for.
const LEAST_TOKENS: usize = 4096;
/// A model that shares its memory takes more than its share to hold a context of up to this, which suits an agent.
const SHARED_CONTEXT: usize = 65_536;
/// An estimate of what a step's intermediate results take for each token, in rows of the model's width.
const WORKING_ROWS: usize = 32;
/// An estimate of what the tokenizer, the samplers and the grammars' tables take for each token of the vocabulary.
const BYTES_A_SPELLING: usize = 512;

/// Has the cache take half of the memory that the weights will leave.
#[derive(Clone, Copy, Debug)]
pub struct CacheBudget {
    /// The bytes that are free before the model is loaded.
    pub free: u64,
    /// Whether a quarter of the budget replaces [`Options::checkpoint_bytes`].
    pub sizes_checkpoints: bool,
    /// Whether one answer can fill the model's context, however little memory is free.
    pub holds_context: bool,
    /// Whether other models need that memory too. The cache then takes an eighth, or what a long context needs of the half.
    pub is_shared: bool,
}

impl CacheBudget {
    /// Sizes the pool, unless `options` does.
    pub(crate) fn apply(self, model: &Model, head: Option<&DraftHead>, options: &mut Options) {
        // Weights that do not fit stay in their file, whose pages the system takes back when the cache needs them.
        let half = (self.free.saturating_sub(weight_bytes(model)).max(self.free / 8) / 2) as usize;
        let share = if self.is_shared { half / 4 } else { half };
        if self.sizes_checkpoints {
            options.checkpoint_bytes = share / 4;
        }
        let context = options.context.unwrap_or(model.config().context_length).min(SHARED_CONTEXT);
        let pool_in = |bytes| self.pool(bytes, model, head, options);
        let pool = options.pool.unwrap_or_else(|| pool_in(share).max(pool_in(half).min(context)));
        let trained = model.config().context_length;
        if options.context.is_none() && pool < trained {
            log::info!("the KV pool limits the context to {pool} of the model's {trained} tokens");
        }
        options.pool = Some(pool);
    }

    /// The tokens that fit in `bytes` beside any windows and recurrent state, but no more than every sequence could fill.
    fn pool(self, bytes: usize, model: &Model, head: Option<&DraftHead>, options: &Options) -> usize {
        // State reaches its most only when every sequence is long, so it does not get to starve the pool.
        let bytes = bytes - options.state_bytes(model).min(bytes / 2);
        let affordable = bytes.checked_div(token_bytes(model, head, options)).unwrap_or(usize::MAX);
        let context = options.context.unwrap_or(model.config().context_length);
        let least = if self.holds_context || options.context.is_some() { context } else { 0 };
        let useful = context.saturating_mul(options.sequences);
        useful.min(affordable).max(least).clamp(LEAST_TOKENS, Options::MAX_POOL)
    }
}

pub(crate) fn weight_bytes(model: &Model) -> u64 {
    model.tensors().map(|tensor| tensor.bytes() as u64).sum()
}

/// The most memory that an engine with these options takes, with its model.
pub(crate) fn engine_bytes(model: &Model, head: Option<&DraftHead>, options: &Options) -> u64 {
    let config = model.config();
    let context = options.context.unwrap_or(config.context_length);
    let pool = options.pool.unwrap_or(context.saturating_mul(options.sequences));
    let logits_row = if matches!(options.readout, Readout::Logits) { config.vocabulary } else { 0 };
    let parts = [
        (pool, token_bytes(model, head, options)),
        (1, options.state_bytes(model)),
        (options.chunk, WORKING_ROWS * config.width * size_of::<f32>()),
        (options.outputs.saturating_add(options.drafts), logits_row * size_of::<f32>()),
        (config.vocabulary, BYTES_A_SPELLING),
    ];
    parts
        .into_iter()
        .map(|(count, bytes)| (count as u64).saturating_mul(bytes as u64))
        .fold(weight_bytes(model), u64::saturating_add)
}

fn token_bytes(model: &Model, head: Option<&DraftHead>, options: &Options) -> usize {
    options.bytes_a_token(model) + head.map_or(0, |head| options.head_bytes_a_token(head))
}
