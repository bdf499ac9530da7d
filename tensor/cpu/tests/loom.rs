//! The pool's own source, run by loom in every order that its threads and atomics allow.

#[path = "../src/pool/forecast.rs"]
mod forecast;
#[path = "../src/pool/lane.rs"]
mod lane;
#[path = "../src/pool/threads.rs"]
mod threads;

use std::panic::{self, AssertUnwindSafe};

use loom::cell::Cell;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;

use threads::Pool;

/// Stands in for the pool's module of this name. An idle worker goes to sleep at once.
mod sync {
    pub use loom::sync::{Arc, Condvar, Mutex, atomic};
    pub use loom::{hint, thread};

    pub const SPINS: usize = 1;
    pub const PATIENCE: std::time::Duration = std::time::Duration::ZERO;

    pub fn fetch_line(_address: usize) {}

    pub fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

#[derive(Default)]
struct Workspace {}

/// How often a task has run, in plain memory.
#[derive(Default)]
struct Runs(Cell<usize>);

// SAFETY: loom fails the test on any access that is not ordered after the last write.
unsafe impl Sync for Runs {}

/// Runs `test` on a pool that is then dropped, in every order with at most this many forced switches of thread.
/// `LOOM_MAX_PREEMPTIONS` replaces that number.
fn explore(threads: usize, preemptions: usize, test: fn(&mut Pool)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let mut pool = Pool::new(threads).unwrap();
        assert_eq!(pool.threads(), threads);
        pool.expect(&forecast::Forecast::default());
        test(&mut pool);
    });
}

fn run_each_once(pool: &mut Pool, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| Runs::default()).collect();
    pool.for_each(tasks, &|claimed, _| runs[claimed].iter().for_each(|runs| runs.0.set(runs.0.get() + 1)));
    assert!(runs.iter().all(|runs| runs.0.get() == 1));
}

#[test]
fn loom_drops_a_pool_whatever_its_workers_are_doing() {
    explore(3, 3, |_| ());
}

#[test]
fn loom_runs_two_jobs_whose_writes_reach_the_caller() {
    explore(2, 2, |pool| [2, 3].into_iter().for_each(|tasks| run_each_once(pool, tasks)));
}

#[test]
fn loom_shares_a_job_with_two_workers_that_are_never_interrupted() {
    explore(3, 0, |pool| run_each_once(pool, 3));
}

#[test]
#[ignore = "takes a minute"]
fn loom_shares_a_job_with_two_workers() {
    explore(3, 1, |pool| run_each_once(pool, 3));
}

#[test]
fn loom_wakes_a_sleeping_worker_for_a_job() {
    explore(2, 4, |pool| {
        let arrived = AtomicUsize::new(0);
        pool.for_each(2, &|_, _| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 2 {
                thread::yield_now();
            }
        });
    });
}

#[test]
fn loom_brings_any_threads_panic_to_the_caller_and_the_pool_lives_on() {
    explore(2, 2, |pool| {
        let job = || {
            pool.for_each(3, &|claimed, _| {
                if claimed.contains(&1) {
                    panic::resume_unwind(Box::new("the second task"));
                }
            });
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(job)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"the second task"));
        run_each_once(pool, 2);
    });
}
