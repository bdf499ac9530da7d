//! Text in and out of a model: tokenizers, streamed decoding, chat templates and the parsing of answers.
//!
//! A [`Tokenizer`] and a [`ChatTemplate`] are built from GGUF metadata. [`import_tokenizer`] writes that
//! metadata from Hugging Face's files. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_files::{Metadata, Strings};
//! use kvern_text::{ChatOptions, ChatTemplate, DecodeOptions, EncodeOptions, Message, Tokenizer};
//!
//! let mut metadata = Metadata::default();
//! metadata.insert("tokenizer.ggml.model", "gpt2");
//! metadata.insert("tokenizer.ggml.pre", "gpt-2");
//! metadata.insert("tokenizer.ggml.tokens", Strings::from_iter(["h", "i", "hi", "<|im_end|>"]));
//! metadata.insert("tokenizer.ggml.merges", Strings::from_iter(["h i"]));
//! let tokenizer = Tokenizer::from_metadata(&metadata)?;
//! assert_eq!(tokenizer.encode("hih", EncodeOptions::default()), [2, 0]);
//! assert_eq!(tokenizer.decode(&[2, 0, 3], DecodeOptions::default()), "hih");
//!
//! let template = ChatTemplate::new("{{ messages[0].content }}<|im_end|>")?;
//! assert_eq!(template.encode(&tokenizer, &[Message::user("hi")], &ChatOptions::default())?, [2, 3]);
//! assert!(tokenizer.ends_generation(3));
//! # Ok::<(), kvern_text::Error>(())
//! ```

#![forbid(unsafe_code)]

mod answer;
mod chat;
mod decode;
mod error;
mod import;
mod keys;
mod stop;
mod tokenizer;

pub use answer::{
    AnswerFormat, AnswerParser, AnswerReader, ArgumentStyle, CallFormat, Part, ReasoningFormat, Spellings,
    Start, Tags,
};
pub use chat::{
    ChatOptions, ChatPrompt, ChatTemplate, ImageMarkup, Message, Role, Tool, ToolCall, ToolChoice,
};
pub use decode::{DecodeOptions, Detokenizer};
pub use error::Error;
pub use import::{TokenizerFiles, import_tokenizer};
pub use stop::StopFilter;
pub use tokenizer::{EncodeOptions, Infill, Tokenizer};

use error::Result;
