//! A request that is under way.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::Update;
use crate::worker::Command;

/// Stands for a request that has been submitted. Dropping it cancels the request before the next step.
#[must_use = "dropping a ticket cancels its request"]
pub struct Ticket {
    pub(crate) request: u64,
    pub(crate) commands: Sender<Command>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // A worker that has gone has nothing to cancel.
        _ = self.commands.send(Command::Cancel(self.request));
    }
}

/// An iterator that waits for each of a request's updates, and ends after the last. Dropping it cancels the request.
///
/// The model does not wait for its reader. What piles up for a slow one is bounded by the context.
#[must_use = "dropping a response cancels its request"]
pub struct Response {
    pub(crate) updates: Receiver<Update>,
    pub(crate) _ticket: Ticket,
}

impl Response {
    /// The next update, if one comes within `patience`. After the last, the error is `Disconnected`.
    pub fn next_within(&mut self, patience: Duration) -> Result<Update, RecvTimeoutError> {
        self.updates.recv_timeout(patience)
    }
}

impl Iterator for Response {
    type Item = Update;

    fn next(&mut self) -> Option<Update> {
        self.updates.recv().ok()
    }
}
