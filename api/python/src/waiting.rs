//! Waits without the GIL, and obeys Ctrl-C meanwhile.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::{Error, exception};
use crate::log;

/// How often a wait looks for a signal.
pub const PATIENCE: Duration = Duration::from_millis(50);
/// As much as a main thread usually has. Templates and grammars recurse.
const STACK: usize = 8 << 20;

/// Repeats `attempt`, which waits for [`PATIENCE`] at most, until it gives something.
pub fn until<T: Send>(py: Python, mut attempt: impl FnMut() -> Option<T> + Send) -> PyResult<T> {
    loop {
        let outcome = py.detach(&mut attempt);
        log::flush(py)?;
        match outcome {
            Some(outcome) => return Ok(outcome),
            None => py.check_signals()?,
        }
    }
}

/// Does work that cannot be stopped on a thread of its own. After Ctrl-C, that finishes unheeded.
pub fn aside<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> kvern::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().stack_size(STACK).spawn(move || sender.send(work()).is_ok())?;
    let attempt = move || {
        Some(receiver.recv_timeout(PATIENCE)).filter(|it| !matches!(it, Err(RecvTimeoutError::Timeout)))
    };
    until(py, attempt)?
        .map_err(|_| Error::new_err("an internal failure, which is a fault in kvern"))?
        .map_err(exception)
}
