//! Answers: how reasoning and calls are written in them, and a parser that takes them apart.

mod arguments;
mod candidate;
mod cursor;
mod format;
mod json;
mod keywords;
mod known;
mod parser;
mod python;
mod reader;
mod tagged;
mod types;

pub use cursor::ends_name;
pub use format::{AnswerFormat, ArgumentStyle, CallFormat, ReasoningFormat, Spellings, Start, Tags};
pub use parser::{AnswerParser, Part};
pub use reader::AnswerReader;
