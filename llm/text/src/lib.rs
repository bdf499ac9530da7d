//! Text in and out of a model: tokenizers, streamed decoding and chat templates.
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

mod chat;
mod decode;
mod error;
mod import;
mod keys;
mod stop;
mod tokenizer;

pub use chat::{ChatOptions, ChatTemplate, Message, Role};
pub use decode::{DecodeOptions, Decoder};
pub use error::Error;
pub use import::{TokenizerFiles, import_tokenizer};
pub use stop::StopFilter;
pub use tokenizer::{EncodeOptions, Tokenizer};

use error::Result;
