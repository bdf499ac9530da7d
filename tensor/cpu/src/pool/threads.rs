//! Threads that share the tasks of one short job after another.
//!
//! Each thread has a lane of consecutive tasks, so that it reads weights as one stream, and then helps the others.
//! A job ends when its tasks are done, not when every thread has checked in, so a thread that has
//! claimed none, being asleep or without a processor, holds nothing up.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use super::Workspace;
use super::forecast::{Fetcher, Forecast};
use super::lane::Lane;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use super::sync::thread::{self, JoinHandle};
use super::sync::{Arc, Condvar, Mutex, PATIENCE, SPINS, hint, lock};

/// The lanes that a worker looks at, its own included. If all looked at all, a job's cost would grow as their square.
const NEIGHBOURS: usize = 8;

type Work<'a> = dyn Fn(Range<usize>, &mut Workspace) + Sync + 'a;

struct Job<'a> {
    work: &'a Work<'a>,
    next: Forecast,
}

#[derive(Default)]
struct Shared {
    /// One for each thread. The caller's is the first.
    lanes: Vec<Lane>,
    job: AtomicPtr<Job<'static>>,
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
    caller: Member,
    next: Forecast,
}

/// What one thread has to itself.
#[derive(Default)]
struct Member {
    lane: usize,
    workspace: Workspace,
    fetcher: Fetcher,
}

impl Pool {
    /// Starts a pool in which the caller is one of `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared =
            Arc::new(Shared { lanes: (0..threads).map(|_| Lane::default()).collect(), ..Shared::default() });
        let mut pool =
            Self { shared, workers: Vec::new(), caller: Member::default(), next: Forecast::default() };
        for index in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.push(
                thread::Builder::new()
                    .name(format!("kvern-{index}"))
                    .spawn(move || shared.serve(Member { lane: index, ..Member::default() }))?,
            );
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.lanes.len()
    }

    /// Says what the threads may fetch whenever they wait, from the next job on.
    pub fn expect(&mut self, forecast: &Forecast) {
        self.next.clone_from(forecast);
    }

    /// Runs `work` on ranges that cover `0..tasks` once. A panic in it cancels the ranges that have not begun,
    /// and resumes here when the others have ended.
    pub(super) fn for_each(&mut self, tasks: usize, work: &Work) {
        if tasks <= 1 || self.workers.is_empty() {
            return work(0..tasks, &mut self.caller.workspace);
        }
        // Nothing may unwind once a lane has its offer, since workers then hold the job.
        assert!(tasks <= Lane::MAX_TASKS, "a job has fewer than 2³² tasks");
        let (shared, job) = (&*self.shared, Job { work, next: self.next.clone() });
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        let start = |lane: usize| (lane * tasks).div_ceil(shared.lanes.len());
        shared.lanes.iter().enumerate().for_each(|(index, lane)| lane.offer(start(index)..start(index + 1)));
        shared.wake();
        shared.drain(&mut self.caller, usize::MAX);
        while !self.caller.poll(|| shared.unfinished.load(Acquire) == 0) {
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
    fn serve(&self, mut member: Member) {
        while !self.stopping.load(Relaxed) {
            self.drain(&mut member, NEIGHBOURS);
            self.wait(&mut member);
        }
    }

    /// Claims and runs the tasks in this many lanes, from the thread's own on.
    fn drain(&self, member: &mut Member, lanes: usize) {
        let Member { lane: own, ref mut workspace, ref mut fetcher } = *member;
        for index in (own..self.lanes.len()).chain(0..own).take(lanes) {
            let mut finished = 0;
            while let Some(claimed) = self.lanes[index].claim(index == own) {
                // SAFETY: the job was stored before its tasks were offered, and `for_each` keeps it alive until
                // they are all finished. This thread now holds some, and uses the job only until it reports them.
                let Job { work, next } = unsafe { &*self.job.load(Relaxed) };
                fetcher.follow(next, own, self.lanes.len());
                finished += claimed.len();
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(claimed, workspace))) {
                    finished += self.lanes.iter().map(Lane::cancel).sum::<usize>();
                    let mut first = lock(&self.first_panic);
                    *first = first.take().or(Some(payload));
                }
            }
            if finished > 0 {
                self.unfinished.fetch_sub(finished, Release);
            }
        }
    }

    /// Spins, then yields, then sleeps, until there is something to do.
    fn wait(&self, member: &mut Member) {
        let own = &self.lanes[member.lane];
        let called = || !own.is_empty() || self.stopping.load(Relaxed);
        let mut idle_since = None;
        while !member.poll(called) {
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

impl Member {
    /// Whether a condition comes true while there is something to fetch, or within a short spin after that.
    fn poll(&mut self, condition: impl Fn() -> bool) -> bool {
        let mut spins = 0;
        while spins < SPINS {
            if condition() {
                return true;
            }
            if !self.fetcher.advance() {
                hint::spin_loop();
                spins += 1;
            }
        }
        false
    }
}
