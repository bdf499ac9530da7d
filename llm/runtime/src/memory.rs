//! The sizes of the KV pool and of the checkpoints, when nobody gives them.

use kvern_base::log;
use kvern_models::{DraftHead, Model};

use crate::Options;

/// A pool is never smaller than this, or than the context that was asked for.
const LEAST_TOKENS: usize = 4096;

/// Has the cache take half of the memory that the weights will leave.
#[derive(Clone, Copy, Debug)]
pub struct CacheBudget {
    /// The bytes that are free before the model is loaded.
    pub free: u64,
    /// Whether a quarter of the budget replaces [`Options::checkpoint_bytes`].
    pub sizes_checkpoints: bool,
    /// Whether one answer can fill the model's context, however little memory is free.
    pub holds_context: bool,
}

impl CacheBudget {
    /// Sizes the pool, unless `options` does.
    pub(crate) fn apply(self, model: &Model, head: Option<&DraftHead>, options: &mut Options) {
        let weights: u64 = model.tensors().map(|tensor| tensor.bytes() as u64).sum();
        // Weights that do not fit stay in their file, whose pages the system takes back when the cache needs them.
        let bytes = (self.free.saturating_sub(weights).max(self.free / 8) / 2) as usize;
        if self.sizes_checkpoints {
            options.checkpoint_bytes = bytes / 4;
        }
        let pool = options.pool.unwrap_or_else(|| self.pool(bytes, model, head, options));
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
        let token_bytes =
            options.bytes_a_token(model) + head.map_or(0, |head| options.head_bytes_a_token(head));
        let affordable = bytes.checked_div(token_bytes).unwrap_or(usize::MAX);
        let context = options.context.unwrap_or(model.config().context_length);
        let least = if self.holds_context || options.context.is_some() { context } else { 0 };
        let useful = context.saturating_mul(options.sequences);
        useful.min(affordable).max(least).clamp(LEAST_TOKENS, Options::MAX_POOL)
    }
}
