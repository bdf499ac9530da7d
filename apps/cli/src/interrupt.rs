//! Ctrl-C and SIGTERM, which end the process at once unless its work can stop in good order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::outcome::Result;

/// The shell's code for a program that Ctrl-C ended.
const EXIT_CODE: i32 = 130;

static PENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

static EXITS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Has both signals end the process. A container's first process ignores any signal that it has no handler for.
pub fn install() -> Result {
    flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, Arc::clone(&EXITS_AT_ONCE))?;
    // Elsewhere it is better to die of Ctrl-C than to exit, as only then does a shell's loop stop too.
    if std::process::id() == 1 {
        flag::register_conditional_shutdown(SIGINT, EXIT_CODE, Arc::clone(&EXITS_AT_ONCE))?;
    }
    Ok(())
}

/// Leaves the signals to handlers that have been registered since.
pub fn hand_over() {
    EXITS_AT_ONCE.store(false, Relaxed);
}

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
    hand_over();
    Ok(())
}

pub fn is_pending() -> bool {
    PENDING.load(Relaxed)
}

/// Forgets any Ctrl-C, and returns whether there was one.
pub fn take() -> bool {
    PENDING.swap(false, Relaxed)
}
