//! The methods of [`Tensor`](crate::Tensor) that add ops to a graph, a file for each group.

mod composite;
mod elementwise;
mod matmuls;
mod movement;
mod recurrent;
mod reductions;
mod sequence;
mod spatial;
mod views;

pub use composite::Rotation;
pub use recurrent::Slot;
pub use sequence::{PageMap, Scoring};
pub use spatial::{Sliding, Window};
