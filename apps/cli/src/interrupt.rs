//! Ctrl-C and SIGTERM, for work that can stop in good order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::SIGTERM;
use signal_hook::flag;

use crate::outcome::Result;

/// The shell's code for a program that Ctrl-C ended.
const EXIT_CODE: i32 = 130;

static PENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, Ctrl-C is only noted. A step can take long, so a second one does not wait for it.
pub fn defer() -> Result {
    Ok(ctrlc::set_handler(|| {
        if PENDING.swap(true, Relaxed) {
            std::process::exit(EXIT_CODE);
        }
    })?)
}

/// The same for SIGTERM. It is apart because a conversation outlives Ctrl-C, and must not outlive this.
pub fn defer_termination() -> Result {
    flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, Arc::clone(&PENDING))?;
    flag::register(SIGTERM, Arc::clone(&PENDING))?;
    Ok(())
}

pub fn is_pending() -> bool {
    PENDING.load(Relaxed)
}

/// Forgets any Ctrl-C, and returns whether there was one.
pub fn take() -> bool {
    PENDING.swap(false, Relaxed)
}
