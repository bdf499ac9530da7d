//! Internal to kvern: KV pages, batching, sampling and generation.
