//! Language models, on the runtime that the `kvern` command drives.

mod answer;
mod embedder;
mod errors;
mod event;
mod generate_options;
mod grammar;
mod image;
mod loading;
mod message;
mod model;
mod prompt;
mod tool;
mod transcriber;

pub use answer::Answer;
pub use embedder::{EmbedOptions, Embedder};
pub use event::{Event, Logprobs};
pub use generate_options::GenerateOptions;
pub use grammar::Grammar;
pub use image::Image;
pub use kvern_runtime::Finish;
pub use loading::{ModelOptions, Pooling, Purpose};
pub use message::{Message, Role};
pub use model::Model;
pub use prompt::Prompt;
pub use tool::{Tool, ToolCall, ToolChoice};
pub use transcriber::{Segment, TranscribeOptions, Transcriber, Transcript};
