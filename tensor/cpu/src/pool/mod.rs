//! The threads, and the tiles and memory that each one works on.

mod forecast;
mod groups;
mod lane;
mod sync;
mod threads;
mod tiles;
mod workspace;

pub use forecast::Forecast;
pub use groups::Groups;
pub use sync::lock;
pub use threads::Pool;
pub use tiles::{Tile, Tiling};
pub use workspace::Workspace;

#[cfg(test)]
mod tests;
