//! Transcription: a recording is cut into windows, and each is decoded into segments of text with their times.

mod decoding;
mod special;
mod subtitles;
mod transcriber;
mod windows;

pub use subtitles::Subtitles;
pub use transcriber::{Listening, Transcriber, Transcription};
pub use windows::Segment;
