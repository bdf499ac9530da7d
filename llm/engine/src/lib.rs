//! Runs a language model: KV pages, ragged batches, sampling, streamed generation, drafts and scheduling.
//!
//! On a given CPU, a token's logits do not depend on the threads, the chunking, the batch or the cache's
//! state. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_engine::{Engine, Generation, Options, Request, Sampler, Sampling};
//! use kvern_models::{Model, testing::TinyModel};
//!
//! let folder = tempfile::tempdir()?;
//! let model = Model::open(TinyModel::default().write_in(folder.path()))?;
//! let mut engine = Engine::new(&model, &kvern_plan::Reference, &Options::default())?;
//! let mut sampler = Sampler::new(Sampling { ignore_eos: true, ..Sampling::default() }, &model)?;
//!
//! let sequence = engine.open()?;
//! let prompt = model.tokenizer().encode("Once", Default::default());
//! let request = Request { prompt: &prompt, max_tokens: Some(3), ..Request::default() };
//! let mut generation = Generation::start(&mut engine, sequence, request)?;
//! while let Some(text) = generation.advance(&mut engine, &mut sampler)? {
//!     print!("{text}");
//! }
//! assert_eq!(generation.stats().generated, 3);
//! # Ok::<(), Box<dyn std::error::{Error, FirstFault}>>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod budget;
mod cache;
mod drafts;
mod embed;
mod engine;
mod entry;
mod error;
mod generate;
mod length;
mod logits;
mod offload;
mod options;
mod parsing;
mod prompt;
mod replay;
mod sampling;
mod scheduler;
mod scores;
mod transcript;

pub use cache::{PAGE_LEN, PageCounts};
pub use drafts::{DraftModel, Speculation};
pub use embed::{Embedder, Norm, Passage, Recipe};
pub use engine::Engine;
pub use entry::{BatchEntry, Rows, SequenceId};
pub use error::{Error, FirstFault};
pub use generate::{Generation, Request};
pub use kvern_grammar::{Compiler, Constraint, Grammar};
pub use length::check_length;
pub use logits::{Logits, Row};
pub use offload::Offload;
pub use options::Options;
pub use parsing::Parsing;
pub use prompt::{Digest, MediaSpan, Prompt, Salt};
pub use sampling::{Dry, Penalties, Sampler, Sampling};
pub use scheduler::{Event, Job, Listener, Load, Scheduler};
pub use scores::{Logprob, Score};
pub use transcript::{Finish, Stats, Timing};
