//! Sends a file to the disk while it is written, so that its last sync has little to wait for.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, panic, thread};

const PAUSE: Duration = Duration::from_millis(50);

/// Does `work`, and syncs `file` now and then until that ends.
pub(crate) fn while_syncing(file: &File, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    if !file.metadata()?.is_file() {
        return work();
    }
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let syncer = scope.spawn(move || {
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                file.sync_data()?;
            }
            Ok(())
        });
        let outcome = work();
        drop(working);
        // The system reports a failed write only once, so the last sync would not see it.
        outcome.and(syncer.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}
