//! The CPU back end: a thread pool, packed weights, and kernels written once for every instruction set.
//!
//! Threads and batch sizes choose tiles, never arithmetic, so a row's result has the same bits however
//! it is run. This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use std::collections::HashMap;
//!
//! use kvern_cpu::{Cpu, InstructionSet};
//! use kvern_graph::Builder;
//! use kvern_plan::{Input, Session};
//! use kvern_quant::DType;
//!
//! let g = Builder::new();
//! g.output("sums", g.input("x", DType::F32, [2, 2]).sum(1));
//!
//! let cpu = Cpu::new(2, InstructionSet::chosen()?)?;
//! let mut session = Session::new(&cpu, g.finish()?, &HashMap::new())?;
//! session.submit(&[], &[Input::F32(&[1.0, 2.0, 3.0, 4.0])])?;
//! assert_eq!(session.output("sums")?, [3.0, 7.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Tiles index several small arrays with one constant counter.
#![allow(clippy::needless_range_loop)]

mod backend;
mod ceilings;
mod formats;
mod instruction_set;
mod kernels;
mod lowering;
mod memory;
mod pool;
mod program;
mod shared_pool;
mod simd;
mod watch;

pub use backend::Cpu;
pub use ceilings::Ceilings;
pub use instruction_set::InstructionSet;
