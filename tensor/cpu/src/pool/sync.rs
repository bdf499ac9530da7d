//! How threads meet and wait. `tests/loom.rs` compiles the pool against loom's models in place of this module.

pub use std::sync::{Arc, Condvar, Mutex, atomic};
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;
pub use std::{hint, thread};

pub use crate::simd::fetch_line;

/// How often a waiting thread polls before it offers its processor to others.
pub const SPINS: usize = 200;
/// How long an idle worker stays awake: longer than the pause between two tokens.
pub const PATIENCE: Duration = Duration::from_millis(2);

/// Locks data that stays valid even if a holder of the lock panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
