//! Threads that share the tasks of one short job after another.
//!
//! A job ends when its tasks are done, not when every thread has checked in, so a thread that has
//! claimed none, being asleep or without a processor, holds nothing up.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use super::Workspace;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use super::sync::thread::{self, JoinHandle};
use super::sync::{Arc, Condvar, Mutex, PATIENCE, SPINS, hint, lock};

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

    /// Runs `work` on ranges that cover `0..tasks` once. A panic in it cancels the ranges that have not begun,
    /// and resumes here when the others have ended.
    pub(super) fn for_each(&mut self, tasks: usize, work: &Work) {
        if tasks <= 1 || self.workers.is_empty() {
            return work(0..tasks, &mut self.workspace);
        }
        let (shared, job) = (&*self.shared, Job { tasks, work });
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        shared.unclaimed.store(tasks, Release);
        shared.wake();
        shared.drain(&mut self.workspace);
        while !poll(|| shared.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        let first_panic = lock(&shared.first_panic).take();
        if let Some(payload) = first_panic {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Relaxed);
        self.shared.wake();
        // Workers catch the panics of their tasks, so joining has nothing to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    fn serve(&self) {
        let mut workspace = Workspace::default();
        while !self.stopping.load(Relaxed) {
            self.drain(&mut workspace);
            self.wait();
        }
    }

    /// Claims and runs tasks until none is left. Claims shrink, so that the threads end together.
    fn drain(&self, workspace: &mut Workspace) {
        let share = |left: usize| left.div_ceil(2 * self.threads);
        let claim = |left: usize| (left > 0).then(|| left - share(left));
        while let Ok(left) = self.unclaimed.fetch_update(Acquire, Relaxed, claim) {
            // SAFETY: the job was stored before its tasks were offered, and `for_each` keeps it alive until
            // they are all finished. This thread now holds some, and uses the job only until it finishes them.
            let Job { tasks, work } = unsafe { &*self.job.load(Relaxed) };
            let claimed = tasks - left..tasks - left + share(left);
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(claimed, workspace))) {
                self.unfinished.fetch_sub(self.unclaimed.swap(0, Relaxed), Relaxed);
                let mut first = lock(&self.first_panic);
                *first = first.take().or(Some(payload));
            }
            self.unfinished.fetch_sub(share(left), Release);
        }
    }

    /// Spins, then yields, then sleeps, until there is something to do.
    fn wait(&self) {
        let called = || self.unclaimed.load(Relaxed) > 0 || self.stopping.load(Relaxed);
        let mut idle_since = None;
        while !poll(called) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            let bed = lock(&self.bed);
            self.sleepers.fetch_add(1, Relaxed);
            fence(SeqCst);
            // Any alarm ends the wait, for a job that is over by then is soon followed by another.
            if !called() {
                drop(self.alarm.wait(bed));
            }
            self.sleepers.fetch_sub(1, Relaxed);
            return;
        }
    }

    fn wake(&self) {
        // With the fence in `wait`: either this sees the sleeper, or the sleeper sees the call.
        fence(SeqCst);
        if self.sleepers.load(Relaxed) > 0 {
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
