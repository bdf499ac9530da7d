//! Projectors: the encoders that turn pictures into rows of a prompt.
//!
//! [`ProjectorFiles`] is one in the terms of llama.cpp's `mmproj` files, wherever it came from. A [`Projector`] has
//! passed every check. It lays a picture out as [`Tile`]s, and builds the graph that encodes each.

mod families;
mod family;
mod files;
mod import;
mod layout;
mod ollama;
mod projector;
mod vit;

pub use family::Markup;
pub use files::ProjectorFiles;
pub use layout::{Layout, Tile};
pub use projector::Projector;
pub use vit::Patches;
