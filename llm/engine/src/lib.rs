//! Runs a language model: the KV cache, ragged batches, the scheduler, sampling and speculative decoding.
//!
//! On a given CPU, a token's logits do not depend on the threads, the chunking, the batch or the cache's
//! state. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_engine::{Decoding, Engine, Job, JobId, Options, Sampler, Sampling, Scheduler, Speculation};
//! use kvern_models::{Model, testing::TinyModel};
//!
//! let folder = tempfile::tempdir()?;
//! let model = Model::open(TinyModel::default().write_in(folder.path()))?;
//! let engine = Engine::new(&model, &kvern_plan::Reference, &Options::default())?;
//! let mut scheduler = Scheduler::new(engine, Speculation::default());
//!
//! let prompt = model.tokenizer().encode("Once", Default::default());
//! let sampler = Sampler::new(Sampling { ignore_eos: true, ..Sampling::default() }, &model)?;
//! let decoding = Decoding { max_tokens: Some(3), ..Decoding::new(sampler) };
//! scheduler.submit(JobId { request: 0, index: 0 }, Job::generate(prompt, decoding));
//!
//! let mut outputs = Vec::new();
//! while !scheduler.is_idle() {
//!     scheduler.step(&mut outputs);
//! }
//! assert!(outputs.len() == 3 && outputs[2].is_last());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod cache;
mod disk;
mod engine;
mod entry;
mod error;
mod image_encoder;
mod logits;
mod logprobs;
mod lone_batch;
mod offload;
mod options;
mod pooler;
mod prompt;
mod replay;
mod sampling;
mod scheduler;
mod speculative;
mod speech_engine;
mod stats;

pub use cache::{PAGE_LEN, PageCounts};
pub use disk::DiskCache;
pub use engine::Engine;
pub use entry::{BatchEntry, DraftEntry, Rows, SequenceId};
pub use error::{Error, FirstFault, check_prompt_tokens};
pub use image_encoder::ImageEncoder;
pub use logits::{Logits, Row};
pub use logprobs::{Logprob, Score};
pub use offload::Offload;
pub use options::Options;
pub use pooler::Pooler;
pub use prompt::{Digest, Embeddings, MediaSpan, Prompt, Salt};
pub use sampling::{Dry, Penalties, Sampler, Sampling, Stage};
pub use scheduler::{CacheUse, Decoding, Job, JobId, Load, Output, OutputKind, Scheduler, Steering, Work};
pub use speculative::{DraftModel, Speculation};
pub use speech_engine::SpeechEngine;
pub use stats::{Finish, Stats, Timing};
