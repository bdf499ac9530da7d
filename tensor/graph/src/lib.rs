//! Shapes, the compute graph and its builder.
//!
//! A graph is pure and is built once: its dimensions may be multiples of named [`Count`]s, whose
//! values come with each run. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_graph::{Activation, Builder};
//! use kvern_quant::DType;
//!
//! let g = Builder::new();
//! let tokens = g.count("tokens", 512);
//! let x = g.input("x", DType::F32, (tokens, 256));
//! let weight = |name, shape| g.weight(name, DType::Q4_K, shape);
//!
//! let gate = x.linear(weight("gate", [1024, 256]));
//! let up = x.linear(weight("up", [1024, 256]));
//! let y = x + gate.glu(up, Activation::Silu).linear(weight("down", [256, 1024]));
//!
//! g.output("y", y);
//! assert_eq!(g.finish()?.nodes().len(), 5);
//! # Ok::<(), kvern_graph::BuildError>(())
//! ```

#![forbid(unsafe_code)]

mod builder;
mod composite;
mod graph;
mod op;
mod primitive;
mod sequence;
mod shape;
mod view;

pub use builder::{BuildError, Builder, Tensor};
pub use composite::Rotation;
pub use graph::{Graph, Node, Origin, Value, ValueId};
pub use op::{Activation, Binary, Op, Pairing, Reduce, Unary};
pub use sequence::PageMap;
pub use shape::{Count, Dim, MAX_RANK, Shape};
pub use view::View;
