//! The size of the KV pool when no flag gives it.

use kvern_engine::Options;
use kvern_models::Model;
use sysinfo::System;

/// A pool is never smaller than this, or than the context that was asked for.
const LEAST_TOKENS: usize = 4096;

/// Half of the memory that the weights will leave, but no more than every sequence could fill.
pub fn default_size(model: &Model, options: &Options) -> usize {
    let weights: u64 = model.tensors().map(|tensor| tensor.data.len() as u64).sum();
    let affordable = free_memory().saturating_sub(weights) / 2 / options.bytes_a_token(model) as u64;
    let useful = options.context.unwrap_or(model.config().context_length).saturating_mul(options.sequences);
    useful.min(affordable as usize).max(options.context.unwrap_or(0)).clamp(LEAST_TOKENS, Options::MAX_POOL)
}

/// What the system can spare, within any container's limit.
fn free_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's own figure for what is free leaves out the file cache, which it would give up.
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}
