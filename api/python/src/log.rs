//! Passes messages on to `logging`.
//!
//! kvern's own threads never take the GIL, since a thread that holds it may be waiting for them. So messages are kept
//! until a call returns to Python.

use std::sync::{Mutex, PoisonError};

use kvern::log::{self, Level};
use pyo3::prelude::*;

/// Past so many that nobody has fetched, details are dropped.
const MAX_DETAILS: usize = 1000;

static MESSAGES: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());

pub fn collect() {
    log::set_callback(|level, text| {
        let mut messages = MESSAGES.lock().unwrap_or_else(PoisonError::into_inner);
        if level < Level::Debug || messages.len() < MAX_DETAILS {
            messages.push((level, text.into()));
        }
    });
}

pub fn flush(py: Python) -> PyResult<()> {
    let messages = std::mem::take(&mut *MESSAGES.lock().unwrap_or_else(PoisonError::into_inner));
    for (level, text) in messages {
        let method = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            Level::Info => "info",
            _ => "debug",
        };
        py.import("logging")?.call_method1("getLogger", ("kvern",))?.call_method1(method, ("%s", text))?;
    }
    Ok(())
}
