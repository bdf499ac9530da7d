//! The back end for NVIDIA's GPUs.
//!
//! Each node is one launch of a plain kernel, which takes its shapes as arguments. The driver and the compiler are
//! loaded at run time, so building needs no toolkit. This crate is internal to kvern and has no stable interface.
//!
//! ```no_run
//! use kvern_cuda::{Card, Cuda};
//! use kvern_plan::Backend;
//!
//! let gpu = Cuda::open(&Card::first()?)?;
//! assert_eq!(gpu.name(), "cuda");
//! # Ok::<(), kvern_plan::Error>(())
//! ```

mod arguments;
mod backend;
mod cache;
mod compiler;
mod driver;
mod launches;
mod libraries;
mod memory;
mod program;
mod source;

pub use backend::Cuda;
pub use driver::Card;
