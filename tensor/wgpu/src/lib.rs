//! The back end for Metal and Vulkan, through wgpu.
//!
//! Each step becomes a few launches of WGSL kernels, which are specialised by its shapes and types. This crate is
//! internal to kvern and has no stable interface.
//!
//! ```no_run
//! use kvern_plan::Backend;
//! use kvern_wgpu::{Adapter, Api, Gpu};
//!
//! let gpu = Gpu::open(&Adapter::best(Api::Vulkan)?)?;
//! assert_eq!(gpu.name(), "vulkan");
//! # Ok::<(), kvern_plan::Error>(())
//! ```

#![deny(unsafe_code)]

mod adapter;
mod buffers;
mod device;
mod dispatch;
mod formats;
mod kernels;
mod launch;
mod layout;
mod len;
mod mapping;
mod messages;
mod names;
mod native;
mod pipelines;
mod program;
mod settings;
mod shader;
mod unroll;
mod upload;
mod weights;

pub use adapter::{Adapter, Api};
pub use device::Gpu;
pub use kernels::shaders;
pub use settings::{Features, Matrices};
