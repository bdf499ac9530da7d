//! Internal to kvern: perplexity and benchmarks.
