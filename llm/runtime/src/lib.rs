//! A loaded model, which turns each [`Request`] into [`Event`]s. Every front end runs models through this crate.
//!
//! ```text
//! caller's thread    Request ─► validate, template, tokenize, compile the grammar ─► Prepared
//! worker thread      schedule ─► forward ─► sample ─► commit ─► detokenize, parse, stop strings ─► Update
//! ```
//!
//! Requests from any number of threads are batched. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use std::sync::Arc;
//!
//! use kvern_models::{Model, testing::TinyModel};
//! use kvern_runtime::{Builder, Event, Grammar, Input, Message, Request};
//!
//! let folder = tempfile::tempdir()?;
//! let model = Arc::new(Model::open(TinyModel::default().write_in(folder.path()))?);
//! let runtime = Builder::new(model).load(&kvern_plan::Reference)?;
//!
//! let request = Request {
//!     input: Input::chat(vec![Message::user("Is rye a grain?")]),
//!     grammar: Some(Grammar::Choice(vec!["Yes".into()])),
//!     ..Request::default()
//! };
//! let mut answer = String::new();
//! for event in runtime.run(request)?.flat_map(|update| update.events) {
//!     match event {
//!         Event::Text(text) => answer += &text,
//!         Event::Failed(error) => return Err(error.into()),
//!         _ => {}
//!     }
//! }
//! assert_eq!(answer, "Yes");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod budget;
mod builder;
mod description;
mod encoding;
mod error;
mod event;
mod eviction;
pub mod limits;
mod memory;
mod norm;
mod output;
mod prepare;
mod request;
mod response;
mod runtime;
mod sight;
mod speech;
mod worker;

pub use builder::{Builder, Planned};
pub use description::{Description, Task};
pub use error::Error;
pub use event::{Event, Update};
pub use eviction::{Claim, Tenant};
pub use kvern_engine::{
    CacheUse, DiskCache, Dry, Error as EngineError, Finish, Load, Logprob, Options, Penalties, Pooler,
    Sampling, Score, Stage, Stats, Timing,
};
pub use kvern_grammar::{Grammar, Trigger};
pub use kvern_media::{Error as MediaError, Image, Recording};
pub use kvern_models::{Config, Runnable};
pub use kvern_text::{ChatOptions, EncodeOptions, Message, Role, Tool, ToolCall, ToolChoice};
pub use memory::CacheBudget;
pub use norm::Norm;
pub use prepare::Prepared;
pub use request::{Chat, Infill, Input, Passage, Piece, Pool, Request, Text, Truncation};
pub use response::{Response, Ticket};
pub use runtime::Runtime;
pub use sight::ProjectorSource;
pub use speech::{Listening, Segment, Subtitles, Transcriber, Transcription};
