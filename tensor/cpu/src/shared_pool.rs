//! One pool of threads for several programs, which take turns with it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::pool::{Pool, lock};

/// How long a program keeps the pool while another waits. A shorter turn would be spent on waking threads.
const TIME_SLICE: Duration = Duration::from_millis(10);

pub struct SharedPool {
    pub threads: usize,
    /// A log callback may run a graph of its own, between two steps of another.
    turn: ReentrantMutex<()>,
    pool: Mutex<Pool>,
}

/// A run's hold on the pool.
pub struct Tenure<'a> {
    pool: &'a Mutex<Pool>,
    /// It is `None` only while this is dropped.
    turn: Option<ReentrantMutexGuard<'a, ()>>,
    since: Instant,
}

impl SharedPool {
    pub fn new(pool: Pool) -> Self {
        Self { threads: pool.threads(), turn: ReentrantMutex::new(()), pool: Mutex::new(pool) }
    }

    /// Waits behind the programs that came earlier.
    pub fn enter(&self) -> Tenure<'_> {
        Tenure { pool: &self.pool, turn: Some(self.turn.lock()), since: Instant::now() }
    }
}

impl Tenure<'_> {
    /// The pool, for one step. If the time slice is over, the programs that wait go first.
    pub fn pool(&mut self) -> MutexGuard<'_, Pool> {
        if let Some(turn) = self.turn.as_mut().filter(|_| self.since.elapsed() > TIME_SLICE) {
            ReentrantMutexGuard::bump(turn);
            self.since = Instant::now();
        }
        lock(self.pool)
    }
}

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        // A plain unlock would let this program's next run take the pool again.
        if let Some(turn) = self.turn.take() {
            ReentrantMutexGuard::unlock_fair(turn);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_run_that_never_ends_still_lets_another_in() {
        let (shared, has_run) = (SharedPool::new(Pool::new(1).unwrap()), AtomicBool::new(false));
        let mut endless = shared.enter();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _tenure = shared.enter();
                has_run.store(true, Relaxed);
            });
            let started = Instant::now();
            while !has_run.load(Relaxed) && started.elapsed() < Duration::from_secs(60) {
                drop(endless.pool());
            }
            let was_let_in = has_run.load(Relaxed);
            drop(endless);
            assert!(was_let_in);
        });
    }
}
