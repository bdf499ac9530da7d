//! Threads that share the tasks of one short job after another.
//!
//! A job ends when its tasks are done, not when every thread has checked in, so a thread that has
//! claimed none, being asleep or without a processor, holds nothing up.

mod tiles;
mod workspace;

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io};

pub use tiles::{Tile, Tiling};
pub use workspace::Workspace;

/// How often a waiting thread polls before it offers its processor to others.
const SPINS: usize = 200;
/// How long an idle worker stays awake: longer than the pause between two tokens.
const PATIENCE: Duration = Duration::from_millis(2);

type Work<'a> = dyn Fn(Range<usize>, &mut Workspace) + Sync + 'a;

struct Job<'a> {
    tasks: usize,
    work: &'a Work<'a>,
}

#[derive(Default)]
struct Shared {
    threads: usize,
    job: AtomicPtr<Job<'static>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    first_panic: Mutex<Option<Box<dyn Any + Send>>>,
    sleepers: AtomicUsize,
    stopping: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    workspace: Workspace,
}

impl Pool {
    /// Starts a pool in which the caller is one of `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared = Arc::new(Shared { threads, ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), workspace: Workspace::default() };
        for index in 1..threads {
            let shared = pool.shared.clone();
            pool.workers
                .push(thread::Builder::new().name(format!("kvern-{index}")).spawn(move || shared.serve())?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    /// Runs `work` on ranges that cover `0..tasks` once. A panic in it resumes here when all have ended.
    fn for_each(&mut self, tasks: usize, work: &Work) {
        if tasks <= 1 || self.workers.is_empty() {
            return work(0..tasks, &mut self.workspace);
        }
        let (shared, job) = (&*self.shared, Job { tasks, work });
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        shared.unclaimed.store(tasks, SeqCst);
        shared.wake();
        shared.drain(&mut self.workspace);
        while !poll(|| shared.unfinished.load(SeqCst) == 0) {
            thread::yield_now();
        }
        if let Some(payload) = lock(&shared.first_panic).take() {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.wake();
        // Workers catch the panics of their tasks, so joining has nothing to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    fn serve(&self) {
        let mut workspace = Workspace::default();
        while !self.stopping.load(SeqCst) {
            self.drain(&mut workspace);
            self.wait();
        }
    }

    /// Claims and runs tasks until none is left. Claims shrink, so that the threads end together.
    fn drain(&self, workspace: &mut Workspace) {
        let share = |left: usize| left.div_ceil(2 * self.threads);
        let claim = |left: usize| (left > 0).then(|| left - share(left));
        while let Ok(left) = self.unclaimed.fetch_update(SeqCst, SeqCst, claim) {
            // SAFETY: the job was stored before its tasks were offered, and `for_each` keeps it alive until
            // they are all finished. This thread now holds some, and uses the job only until it finishes them.
            let Job { tasks, work } = unsafe { &*self.job.load(Relaxed) };
            let claimed = tasks - left..tasks - left + share(left);
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(claimed, workspace))) {
                let mut first = lock(&self.first_panic);
                *first = first.take().or(Some(payload));
            }
            self.unfinished.fetch_sub(share(left), SeqCst);
        }
    }

    /// Spins, then yields, then sleeps, until there is something to do.
    fn wait(&self) {
        let called = || self.unclaimed.load(SeqCst) > 0 || self.stopping.load(SeqCst);
        let mut idle_since = None;
        while !poll(called) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            let bed = lock(&self.bed);
            self.sleepers.fetch_add(1, SeqCst);
            // Any alarm ends the wait, for a job that is over by then is soon followed by another.
            if !called() {
                drop(self.alarm.wait(bed));
            }
            self.sleepers.fetch_sub(1, SeqCst);
            return;
        }
    }

    fn wake(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // A worker that has been counted holds the lock until it can hear the alarm.
            drop(lock(&self.bed));
            self.alarm.notify_all();
        }
    }
}

/// Whether a condition comes true within a short spin.
fn poll(condition: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        condition() || {
            hint::spin_loop();
            false
        }
    })
}

/// Locks data that stays valid even if a holder of the lock panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
