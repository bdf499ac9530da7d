//! The threads, and the tiles and memory that each one works on.

mod groups;
mod sync;
mod threads;
mod tiles;
mod workspace;

pub use groups::Groups;
pub use sync::lock;
pub use threads::Pool;
pub use tiles::{Tile, Tiling};
pub use workspace::Workspace;

#[cfg(test)]
mod tests;
