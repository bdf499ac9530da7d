//! Runs graphs: the interface of a back end, the planner that back ends share, and the reference interpreter.
//!
//! This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use std::collections::HashMap;
//!
//! use kvern_graph::Builder;
//! use kvern_plan::{Input, Reference, Session};
//! use kvern_quant::DType;
//!
//! let g = Builder::new();
//! let x = g.input("x", DType::F32, [g.count("len", 100)]);
//! g.output("y", x * x + 1.0);
//!
//! let mut session = Session::new(&Reference, g.finish()?, &HashMap::new())?;
//! session.submit(&[3], &[Input::F32(&[1.0, 2.0, 3.0])])?;
//! assert_eq!(session.output("y")?, [2.0, 5.0, 10.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod backend;
pub mod cache;
mod diagnostics;
mod error;
mod fusion;
mod growth;
mod indices;
mod memory;
mod numbers;
mod plan;
mod reference;
mod session;
mod shortlist;
mod split;
mod state;
pub mod testing;
mod verify;
mod waves;
mod weights;

pub use backend::{Backend, Budget, Input, Part, Prepared, Program};
pub use diagnostics::{Diagnostics, Profile, graphviz, step_title};
pub use error::Error;
pub use fusion::{Group, Matmuls, Pattern, Product, Up};
pub use growth::Growth;
pub use indices::check_computed_indices;
pub use numbers::{BadNumber, check_written};
pub use plan::{Limits, Lowering, Place, Plan, Step};
pub use reference::Reference;
pub use session::Session;
pub use shortlist::{Entry, Shortlist};
pub use split::{Placement, Split};
pub use state::{DeviceState, ExportedState, PageLayout, SharedPages, unit_bytes};
pub use weights::{SharedWeights, first_values, stored_weight};
