//! Shapes, the compute graph and its builder, gradients and optimizers.
//!
//! A graph is pure and is built once: its dimensions may be multiples of named [`Count`]s, whose
//! values come with each run. This crate is internal to kvern, but the crate `kvern` exports its builder:
//! what that shows in its documentation is stable.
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
mod declarations;
mod definitions;
mod functions;
mod gradient;
mod graph;
mod op;
mod ops;
mod optimizers;
mod part;
mod scope;
mod shape;
mod tensor;
mod view;

pub use builder::{BuildError, Builder};
pub use functions::{Activation, Binary, GELU_TANH, Pairing, Pooling, Reduce, Unary};
pub use graph::{Graph, Node, Origin, StateKind, Value, ValueId};
pub use op::Op;
pub use ops::{PageMap, Rotation, Scoring, Sliding, Slot, Window};
pub use optimizers::{AdamW, Optimizer, Sgd};
pub use scope::{Role, Scope};
pub use shape::{Count, Dim, MAX_RANK, Shape};
pub use tensor::{Operand, Tensor};
pub use view::View;
