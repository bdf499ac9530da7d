//! The parts that architectures are composed of. None knows of a family.
//!
//! A block is a struct of parameters. `read` fills them from the GGUF keys that all architectures spell alike, and
//! `forward` adds the block to a graph, with its weights under GGUF's usual names.

mod attention;
mod delta;
mod embedding;
pub(crate) mod encoder;
mod head;
mod mlp;
mod moe;
mod mtp;
mod norm;
mod rope;

pub(crate) use attention::{Attention, SlidingPattern};
pub(crate) use delta::GatedDelta;
pub(crate) use embedding::{Embedding, position_embeddings};
pub(crate) use head::Head;
pub(crate) use mlp::{Gate, Mlp};
pub(crate) use moe::{FeedForward, Glu, Moe};
pub(crate) use mtp::Mtp;
pub(crate) use norm::Norm;
pub(crate) use rope::{Rope, Rotations};
