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

/// The size that a variable gives as a limit, or `usize::MAX` if it is unset.
pub fn bytes_in(variable: &str) -> Result<usize, String> {
    let text = std::env::var(variable).unwrap_or_default();
    if text.is_empty() {
        return Ok(usize::MAX);
    }
    let mut units = [("K", 10), ("M", 20), ("G", 30), ("", 0)].into_iter();
    let bytes = units
        .find_map(|(unit, shift)| text.strip_suffix(unit)?.parse::<usize>().ok()?.checked_mul(1 << shift));
    bytes.ok_or_else(|| format!("{variable} is {text:?}, not a size such as 65536, 512M or 6G"))
}
