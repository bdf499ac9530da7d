//! Tests of the crate's public interface, in one binary so that it links once.

mod answers;
mod bounds;
mod chat;
mod conversations;
mod encoders;
mod fixtures;
mod forgery;
mod import;
mod pieces;
mod published;
mod ranks;
mod reading;
mod streaming;
mod tokenizer;
mod tools;
