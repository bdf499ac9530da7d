//! Ctrl-C, for work that can stop in good order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::outcome::Result;

/// The shell's code for a program that Ctrl-C ended.
const EXIT_CODE: i32 = 130;

static PENDING: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C is only noted. A step can take long, so a second one does not wait for it.
pub fn defer() -> Result {
    Ok(ctrlc::set_handler(|| {
        if PENDING.swap(true, Relaxed) {
            std::process::exit(EXIT_CODE);
        }
    })?)
}

pub fn is_pending() -> bool {
    PENDING.load(Relaxed)
}

/// Forgets any Ctrl-C, and returns whether there was one.
pub fn take() -> bool {
    PENDING.swap(false, Relaxed)
}
