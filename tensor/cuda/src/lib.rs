//! The back end for NVIDIA's GPUs.
//!
//! Every op has a plain kernel, which takes its shapes as arguments. Tuned kernels take over the steps that models
//! spend their time in, once they have agreed with the plain ones on the card. The driver and the compiler are loaded
//! at run time, so building needs no toolkit. This crate is internal to kvern and has no stable interface.
//!
//! ```no_run
//! use kvern_cuda::{Card, Cuda};
//! use kvern_plan::Backend;
//!
//! let gpu = Cuda::new(Card::all()?.remove(0)?);
//! assert_eq!(gpu.name(), "cuda");
//! # Ok::<(), kvern_plan::Error>(())
//! ```

mod arguments;
mod arrangement;
mod backend;
mod compiler;
mod driver;
mod launch;
mod libraries;
mod memory;
mod nvrtc;
mod packing;
mod program;
mod source;
mod state;
mod steps;
mod transfers;
mod trial;
mod tuning;

pub use backend::Cuda;
pub use driver::Card;

/// The folder of the user's cache that has compiled kernels, and the verdicts on them.
const CACHE: &str = "cuda";
