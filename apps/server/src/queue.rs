//! Counts the answers that are running or waiting, and turns requests away when there are too many.

use tokio::sync::watch;

use crate::{Kind, Result};

pub struct Queue {
    answers: watch::Sender<usize>,
    capacity: usize,
}

/// The places of one request's answers, which it gives up when it is dropped.
pub struct Places {
    answers: watch::Sender<usize>,
    count: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { answers: watch::Sender::new(0), capacity }
    }

    /// One free place admits a request for any number of answers, or those for one would starve it.
    pub fn join(&self, count: usize) -> Result<Places> {
        let has_room = |answers: &mut usize| (*answers < self.capacity).then(|| *answers += count).is_some();
        if self.answers.send_if_modified(has_room) {
            return Ok(Places { answers: self.answers.clone(), count });
        }
        Err(Kind::Busy.error("the queue is full; try again, or start the server with a larger --max-queue"))
    }

    pub async fn emptied(&self) {
        _ = self.answers.subscribe().wait_for(|&answers| answers == 0).await;
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        self.answers.send_modify(|answers| *answers -= self.count);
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
