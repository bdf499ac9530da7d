//! What an architecture uses to read a safetensors folder as the GGUF file that it would convert to.

mod assemble;
pub(crate) mod delta;
mod draft;
mod encoder;
mod experts;
mod fp8;
mod importer;
mod json;
pub(crate) mod latent;
mod layers;
pub(crate) mod names;
mod pooling;
mod quantisation;
mod rope;
mod shards;
mod table;
mod tokenizer;

pub(crate) use importer::{Importer, TIED, head_dim};
pub(crate) use json::Json;
pub(crate) use pooling::check_pooling_is_unsaid;
pub(crate) use quantisation::{QUANTISATION, Quantisation};
pub(crate) use table::{Change, Class, ImportTable, Row, plus_one, renamed, same, unwrapped};
pub(crate) use tokenizer::import_tokenizer;
