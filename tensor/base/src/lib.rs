//! What every layer shares: the log, and the report of an internal failure.
//!
//! This crate is internal to kvern and has no stable interface.
//!
//! ```
//! use std::sync::mpsc;
//!
//! use kvern_base::log::{self, Level};
//!
//! let (sender, messages) = mpsc::channel();
//! log::set_callback(move |level, text| _ = sender.send((level, text.to_owned())));
//! log::warn!("{} layers are left over", 2);
//! assert_eq!(messages.try_recv(), Ok((Level::Warn, "2 layers are left over".into())));
//! ```

#![forbid(unsafe_code)]

pub mod failure;
pub mod log;
pub mod testing;

/// Whether an environment variable is set to anything but nothing or `0`.
pub fn is_switched_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}
