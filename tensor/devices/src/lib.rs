//! Finds and chooses back ends, and checks them against the reference interpreter.
//!
//! This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use kvern_devices::{DeviceChoice, DeviceOptions};
//!
//! let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::default())?;
//! assert_eq!(backend.name(), "cpu");
//! # Ok::<(), kvern_plan::Error>(())
//! ```

#![forbid(unsafe_code)]

mod choice;
pub mod conformance;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod host;
#[cfg_attr(not(feature = "gpu"), allow(dead_code, reason = "only a GPU is vetted"))]
mod vetting;

pub use choice::{Device, DeviceChoice, DeviceOptions, SharedThreads, cpu_ceilings, list, open};
pub use host::free_memory;
