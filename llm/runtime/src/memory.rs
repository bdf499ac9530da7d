//! The sizes of the KV pool and of the checkpoints, when nobody gives them.

use kvern_models::Model;

use crate::Options;

/// A pool is never smaller than this, or than the context that was asked for.
const LEAST_TOKENS: usize = 4096;

/// The memory for the cache: half of what the weights will leave.
pub struct CacheBudget(usize);

impl CacheBudget {
    /// For a model that is not loaded yet, with `free` bytes of memory.
    pub fn beside(model: &Model, free: u64) -> Self {
        let weights: u64 = model.tensors().map(|tensor| tensor.bytes() as u64).sum();
        // Weights that do not fit stay in their file, whose pages the system takes back when the cache needs them.
        Self((free.saturating_sub(weights).max(free / 8) / 2) as usize)
    }

    /// The share of it for checkpoints of sliding and recurrent layers.
    pub fn checkpoint_bytes(&self) -> usize {
        self.0 / 4
    }

    /// The tokens that fit beside any windows and recurrent state, but no more than every sequence could fill.
    pub fn pool(&self, model: &Model, options: &Options) -> usize {
        // State reaches its most only when every sequence is long, so it does not get to starve the pool.
        let bytes = self.0 - options.state_bytes(model).min(self.0 / 2);
        let affordable = bytes.checked_div(options.bytes_a_token(model)).unwrap_or(usize::MAX);
        let useful =
            options.context.unwrap_or(model.config().context_length).saturating_mul(options.sequences);
        useful.min(affordable).max(options.context.unwrap_or(0)).clamp(LEAST_TOKENS, Options::MAX_POOL)
    }
}
