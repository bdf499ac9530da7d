//! Writes the server's log from a thread of its own, so that a reader who stalls holds up no request.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

/// The most text that waits for the reader. Lines beyond it are counted and dropped.
const MAX_BYTES: usize = 1 << 20;
/// How long the program waits at its end for the last lines to be read.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lines on their way to one destination.
#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    /// Those of the waiting lines, and of the one that is being written.
    bytes: usize,
    lost: usize,
}

impl Backlog {
    /// Starts the thread that passes each line to `write`.
    pub fn start(write: impl Fn(&str) + Send + 'static) -> io::Result<Arc<Self>> {
        let backlog = Arc::new(Self::default());
        let shared = backlog.clone();
        thread::Builder::new().name("log".into()).spawn(move || shared.drain(write))?;
        Ok(backlog)
    }

    /// Never waits for the reader.
    pub fn push(&self, line: &str) {
        let mut state = self.lock();
        if state.bytes >= MAX_BYTES {
            state.lost += 1;
            return;
        }
        state.queue(line.into());
        self.changed.notify_all();
    }

    /// Waits briefly for every line to be written.
    pub fn flush(&self) {
        drop(self.changed.wait_timeout_while(self.lock(), PATIENCE, |state| state.bytes > 0));
    }

    fn drain(&self, write: impl Fn(&str)) {
        let mut state = self.lock();
        loop {
            let Some(line) = state.lines.pop_front() else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(state);
            write(&line);
            state = self.lock();
            state.bytes -= line.len();
            if state.lost > 0 && state.bytes < MAX_BYTES / 2 {
                let lost = mem::take(&mut state.lost);
                state.queue(format!("warning: {lost} lines of the log were lost, as nothing read them\n"));
            }
            self.changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn queue(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
    }
}
