//! Answers: how reasoning and calls are written in them, and a parser that takes them apart.

mod format;
mod known;
mod parser;

pub use format::{AnswerFormat, ArgumentStyle, CallFormat, ReasoningFormat, Spellings, Start, Tags};
pub use parser::{AnswerParser, Part};
