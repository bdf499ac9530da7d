//! The parts that architectures are composed of. None knows of a family.
//!
//! A block is a struct of parameters. `read` fills them from the GGUF keys that all architectures spell alike, and
//! `forward` adds the block to a graph, with its weights under GGUF's usual names.

mod attention;
mod conv;
mod delta;
mod embedding;
pub(crate) mod encoder;
mod head;
mod hyper;
mod indexer;
mod joined;
mod latent;
mod mamba;
mod mlp;
mod moe;
mod mtp;
mod ngram;
mod norm;
mod rope;
mod router;

pub(crate) use attention::{Attention, OutputGate, SlidingPattern};
pub(crate) use conv::ShortConv;
pub(crate) use delta::{GatedDelta, HeadOrder};
pub(crate) use embedding::{Embedding, add_media, position_embeddings};
pub(crate) use head::Head;
pub(crate) use hyper::HyperConnections;
pub(crate) use indexer::Indexer;
pub(crate) use latent::LatentAttention;
pub(crate) use mamba::Mamba2;
pub(crate) use mlp::{Gate, Mlp};
pub(crate) use moe::{FeedForward, Glu, Moe};
pub(crate) use mtp::Mtp;
pub(crate) use ngram::NgramEmbedding;
pub(crate) use norm::Norm;
pub(crate) use rope::{Rope, Rotations};
pub(crate) use router::{Gating, Router};
