//! Counts the answers that are running or waiting, and turns requests away when there are too many.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Kind, Result};

pub struct Queue {
    answers: Arc<AtomicUsize>,
    capacity: usize,
}

/// The places of one request's answers, which it gives up when it is dropped.
pub struct Places {
    answers: Arc<AtomicUsize>,
    count: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { answers: Arc::default(), capacity }
    }

    /// One free place admits a request for any number of answers, or those for one would starve it.
    pub fn join(&self, count: usize) -> Result<Places> {
        let with_these = |answers| (answers < self.capacity).then_some(answers + count);
        if self.answers.fetch_update(Relaxed, Relaxed, with_these).is_ok() {
            return Ok(Places { answers: self.answers.clone(), count });
        }
        Err(Kind::Busy.error("the queue is full; try again, or start the server with a larger --max-queue"))
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        self.answers.fetch_sub(self.count, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_place_admits_any_request_and_all_its_answers_count() {
        let queue = super::Queue::new(2);
        let [one, three] = [1, 3].map(|count| queue.join(count).unwrap());
        drop(one);
        assert!(queue.join(1).is_err());
        drop(three);
        assert!(queue.join(1).is_ok());
    }
}
